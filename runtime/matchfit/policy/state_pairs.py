"""Detection of recurrent state: the inputs that receive one of the previous step's outputs."""

import re
import shlex
from collections.abc import Mapping, Sequence

from matchfit.policy.tensor_info import TensorInfo


def _compile_words(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(words.split())})\b")


_DIRECTION = _compile_words(
    "ins? inputs? outs? outputs? old new next prev previous last past present init initial final cur curr current "
    "updated? orig i o n t"
)
_STATE = _compile_words(
    r"[hc][xynt]? \w*states? \w*hidden\w* cells? mem memory memories \w*caches? recurrent rnn lstm gru carry past kv"
)
_OBSERVATION = _compile_words(
    r"obs\w* x images? img pixels rgb depth visual frames? audio masks? goals? targets? commands? cmd actions? "
    r"rewards? proprio\w* features? pos position vel velocity ids tokens time dones? starts?"
)
_ACTION = _compile_words(r"actions? act logits? values? probs? probabilit\w* scores? q mu means? std params")
_RESULT = re.compile(r"y|out|outputs?|result")


def find_pairs(
    inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], explicit_pairs: Mapping[str, str]
) -> dict[str, str]:
    """Return the output for each state input. In `explicit_pairs`, "" marks an input as an observation.

    Raises ValueError if names and shapes are ambiguous, so that state is never mistaken for an observation.
    """
    pairs = _validate_explicit_pairs(inputs, outputs, explicit_pairs)
    unpaired_inputs = [tensor for tensor in inputs if tensor.name not in explicit_pairs]
    unpaired_outputs = [tensor for tensor in outputs if tensor.name not in pairs.values()]
    named = _find_named_pairs(unpaired_inputs, unpaired_outputs)
    if len(pairs) + len(named) == len(inputs):  # One input must be an observation, as in audio_in and audio_out.
        named = {name: output for name, output in named.items() if _STATE.search(_split_words(name))}
    pairs |= named
    observations = [tensor for tensor in inputs if tensor.name not in pairs]
    unpaired_outputs = [tensor for tensor in outputs if tensor.name not in pairs.values()]
    if not observations:
        raise ValueError(
            "it needs an input that is not state; "
            f"if {inputs[0].name} is an observation, give {_format_flag(inputs[0].name, '')}"
        )
    if len(observations) > 1:
        resolved = {tensor.name for tensor in inputs} & set(explicit_pairs)
        if resolved and not _STATE.search(_split_words(inputs[0].name)):  # The first input is never proposed as state.
            resolved.add(inputs[0].name)
        _validate_unambiguous(
            [tensor for tensor in observations if tensor.name not in resolved], unpaired_outputs, len(observations)
        )
    return {tensor.name: pairs[tensor.name] for tensor in inputs if tensor.name in pairs}


def find_exported_pairs(
    inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], explicit_pairs: Mapping[str, str]
) -> dict[str, str]:
    """Return the pairs of a model that matchfit exported, where only an X_in with an X_out is state."""
    names = {tensor.name for tensor in outputs}
    by_name = {tensor.name: f"{tensor.name[:-3]}_out" for tensor in inputs if tensor.name.endswith("_in")}
    return _validate_explicit_pairs(
        inputs,
        outputs,
        {state_input: state_output for state_input, state_output in by_name.items() if state_output in names}
        | {**explicit_pairs},
    )


def _validate_explicit_pairs(
    inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], explicit_pairs: Mapping[str, str]
) -> dict[str, str]:
    pairs, state_outputs = {}, {tensor.name: tensor for tensor in outputs}
    for state_input in inputs:
        if name := explicit_pairs.get(state_input.name):
            if name not in state_outputs:
                raise ValueError(
                    f"state {state_input.name} has no output {name}; its outputs are {list(state_outputs)}"
                )
            if not _is_compatible(state_input, state_outputs[name]):
                raise _make_mismatch_error(state_input, state_outputs[name])
            pairs[state_input.name] = name
    return pairs


def _find_named_pairs(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> dict[str, str]:
    """Return the unique pairs whose names differ only by words such as "in" and "out"."""
    matches = []
    for state_input in inputs:
        exact = [
            state_output
            for state_output in outputs
            if state_output.name == f"{state_input.name.removesuffix('_in')}_out"
        ]
        is_documented = bool(exact) and state_input.name.endswith("_in")
        is_state = _STATE.search(_split_words(state_input.name))
        if _OBSERVATION.search(_split_words(state_input.name)) and not (is_state or is_documented):
            continue
        related = exact or [
            state_output for state_output in outputs if _has_same_stem(state_input.name, state_output.name)
        ]
        if related and is_state and not any(_is_compatible(state_input, state_output) for state_output in related):
            raise _make_mismatch_error(state_input, related[0])
        matches += [
            (state_input.name, state_output.name)
            for state_output in related
            if _is_compatible(state_input, state_output)
        ]
    sources, targets = [source for source, _ in matches], [target for _, target in matches]
    return {source: target for source, target in matches if sources.count(source) == targets.count(target) == 1}


def _split_words(name: str) -> str:
    """Return `name` in lower case with its words and numbers separated: "stateN_0" gives "state n 0"."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)).lower()


def _get_stem(name: str) -> str:
    words = re.sub(r"\b(h|c|state|hidden|cell)[xynt]\b", r"\1", _split_words(name).replace("past key values", "past"))
    return " ".join(_DIRECTION.sub("", words).split())


def _has_same_stem(state_input: str, state_output: str) -> bool:
    input_words, output_words = _get_stem(state_input), _get_stem(state_output)
    if not re.search("[a-z]", input_words):  # Names such as input_1 and output_1 are no evidence.
        return False
    if (
        input_words in (output_words, f"{output_words} 0") or state_input == f"{state_output}.1"
    ):  # torch renames an input that has an output's name
        return True
    return input_words.endswith(" 0") and output_words == f"{input_words[:-2]} 1" and not _is_numbered(state_input)


def _is_numbered(name: str) -> bool:
    """Return whether a number in `name` indexes tensors, as in state_in_0, and not steps, as in h0."""
    return bool(_DIRECTION.search(_split_words(name)))


def _is_compatible(state_input: TensorInfo, state_output: TensorInfo) -> bool:
    """Return whether the output can be fed to the input, ignoring axes of size 1."""
    if state_input.dtype != state_output.dtype:
        return False
    if len(state_input.dims) == len(state_output.dims):
        sizes = zip(state_input.dims, state_output.dims, strict=True)
        if all(left == right for left, right in sizes if isinstance(left, int) and isinstance(right, int)):
            return True
    return [size for size in state_input.dims if size != 1] == [size for size in state_output.dims if size != 1]


def _could_be_state(state_input: TensorInfo, state_output: TensorInfo) -> bool:
    input_words, output_words = _split_words(state_input.name), _split_words(state_output.name)
    if not _is_compatible(state_input, state_output):
        return False
    if _STATE.search(input_words):
        return bool(_STATE.search(output_words) or not _ACTION.search(output_words))
    if _OBSERVATION.search(input_words) or state_input.name == "input":
        return False
    if _STATE.search(output_words):
        return True
    return len(state_input.dims) == len(state_output.dims) and not (
        _ACTION.search(output_words) or _RESULT.fullmatch(output_words)
    )


def _validate_unambiguous(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], observation_count: int) -> None:
    """Raise ValueError with suggested flags if an input could be state. Exporters list state last, in order."""
    guess: dict[str, str] = {}
    for state_input in reversed(inputs):
        candidates = [
            state_output
            for state_output in outputs
            if state_output.name not in guess.values() and _could_be_state(state_input, state_output)
        ]
        leaves_an_output = len(guess) < len(outputs) - 1
        if (
            candidates
            and len(guess) < observation_count - 1
            and (leaves_an_output or _STATE.search(_split_words(state_input.name)))
        ):
            guess[state_input.name] = candidates[-1].name
    if guess:
        ambiguous = [
            tensor.name for tensor in inputs if any(_could_be_state(tensor, state_output) for state_output in outputs)
        ]
        resolved = [name for name in ambiguous if name in guess or observation_count - len(guess) > 1]
        flags = " ".join(_format_flag(name, guess.get(name, "")) for name in resolved)
        raise ValueError(
            f"names and shapes do not determine whether {' or '.join(resolved)} is state; if so, give {flags} "
            "(in Python, state={input: output}), and leave the output empty for an input that is an observation"
        )


def _make_mismatch_error(state_input: TensorInfo, state_output: TensorInfo) -> ValueError:
    return ValueError(
        f"state {state_input.name} is {state_input.dtype} {list(state_input.dims)}, and its output {state_output.name} "
        f"is {state_output.dtype} {list(state_output.dims)}; they must match, or give "
        f"{_format_flag(state_input.name, '')} if it is an observation"
    )


def _format_flag(state_input: str, state_output: str) -> str:
    return f"--state {shlex.quote(f'{state_input}={state_output}')}"
