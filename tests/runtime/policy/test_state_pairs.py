"""Detection of state inputs. Each tensor is written as name:size."""

import pytest

from matchfit.policy.state_pairs import find_pairs
from matchfit.policy.tensor_info import TensorInfo


def detect_pairs(inputs, outputs, explicit_pairs=None):
    def parse_tensors(text):
        return [
            TensorInfo(name, "float32", (1, int(size))) for name, size in (item.rsplit(":", 1) for item in text.split())
        ]

    return find_pairs(parse_tensors(inputs), parse_tensors(outputs), explicit_pairs or {})


@pytest.mark.parametrize(
    "names",
    [
        "h_in=h_out c_in=c_out",
        "h0=hn c0=cn",
        "h_0=h_n c_0=c_n",
        "h0=h1 c0=c1",
        "h=hn c=cn",
        "hx=hy cx=cy",
        "hx=hx_out cx=cx_out",
        "state=stateN",
        "state=next_state",
        "state.1=state",
        "state_ins=state_outs",
        "state_in_0=state_out_0 state_in_1=state_out_1",
        "in_state=out_state",
        "hidden=new_hidden cell=new_cell",
        "prevHidden=nextHidden",
        "initial_state=final_state",
        "r1i=r1o r2i=r2o",
        "conv_cache=conv_cache_out",
        "past_key_values.0.key=present.0.key past_key_values.0.value=present.0.value",
    ],
)
def test_the_usual_names_are_paired_whatever_their_order(names):
    expected = dict(pair.split("=") for pair in names.split())
    state_inputs, state_outputs = (
        " ".join(f"{name}:8" for name in item) for item in (expected, reversed(expected.values()))
    )
    assert detect_pairs(f"obs:8 {state_inputs}", f"{state_outputs} action:8") == expected


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ("state:4", "action:4 value:1"),
        ("image:9 state:4", "action:4 value:1"),
        ("obs:4 action_masks:5", "action:5 embedding:4"),
        ("obs:4 prev_action:2", "action:2 value:1"),
        ("a:3 b:3", "y:3 value:1"),
        ("audio_in:4", "audio_out:4"),
    ],
)
def test_observations_stay_observations(inputs, outputs):
    assert detect_pairs(inputs, outputs) == {}


@pytest.mark.parametrize(
    ("inputs", "outputs", "flags"),
    [
        ("obs:4 h:8 c:8", "action:2 41:8 42:8", "--state h=41 --state c=42"),
        ("input_1:4 input_2:8", "output_1:2 output_2:8", "--state input_2=output_2"),
        ("obs:4 memory:8", "action:2 output:8", "--state memory=output"),
        ("obs:4 onnx::GRU_1:8", "action:2 rnn:8", "--state onnx::GRU_1=rnn"),
        ("obs:4 h:8", "action:2 new_h:8 old_h:8", "--state h="),
        ("obs:4 h:8", "77:8", "--state h=77"),
        ("obs:4 h0:8", "action:2 hn:9", "--state h0="),
        ("state:4", "next_state:4 value:1", "--state state="),
    ],
)
def test_ambiguous_state_is_an_error_that_suggests_flags(inputs, outputs, flags):
    with pytest.raises(ValueError, match=flags):
        detect_pairs(inputs, outputs)


def test_an_explicit_pair_does_not_resolve_another_input():
    with pytest.raises(ValueError, match="--state c=41"):
        detect_pairs("obs:4 h:8 c:8", "action:2 41:8 42:8", {"h": "42"})
    assert detect_pairs("obs:4 h:8 c:8", "action:2 41:8 42:8", {"h": "42", "c": ""}) == {"h": "42"}
