"""Serve every ONNX file under the directory that ONNX_FILES names, and compare it with plain ONNX Runtime.

Each file gets 100 steps of three interleaved sequences, over matchfit's protocol and over REST.
"""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tritonclient.http as triton
from tests.helpers import start_policy_server

import matchfit
from matchfit.policy.operators import RANDOM_OPERATORS
from matchfit.rpc.codec import DTYPES

STEPS, SEQUENCE_COUNT = 100, 3
LENGTH, SAMPLE_RATE = 512, 16_000  # For a dynamic axis and a scalar, as speech models require.


def find_random_outputs(path: Path) -> set[str]:
    """Return the tensors that differ between runs, of which only the sizes are compared."""
    sampled: set[str] = set()
    for node in onnx.load(path, load_external_data=False).graph.node:
        if node.op_type in RANDOM_OPERATORS or sampled.intersection(node.input):
            sampled.update(node.output)
    return sampled


def make_random_row(spec: Any, random: np.random.Generator) -> np.ndarray:
    shape = [1, *(LENGTH if size < 0 else size for size in spec.shape)]
    if spec.dtype.startswith("float"):
        return random.random(shape).astype(spec.dtype)
    return np.full(shape, SAMPLE_RATE if spec.shared else 1, spec.dtype)


def to_declared_rank(array: np.ndarray, declared: Any) -> np.ndarray:
    return array[0, ...] if array.ndim > len(declared.shape) else array


def compare_outputs(path: Path, reference: onnxruntime.InferenceSession, policy: Any, flags: list[str]) -> None:
    declared, names = (
        {info.name: info for info in reference.get_inputs()},
        [info.name for info in reference.get_outputs()],
    )
    zeros = {
        name: np.zeros([s if isinstance(s, int) else 1 for s in declared[name].shape], "f4") for name in policy.pairs
    }
    states, sampled, random = [zeros] * SEQUENCE_COUNT, find_random_outputs(path), np.random.default_rng(0)
    with (
        start_policy_server(path, "--http-port", 0, "--device", "cpu", *flags) as server,
        matchfit.load(f"{server.url}/{path.stem}") as remote,
        triton.InferenceServerClient(server.rest) as client,
    ):
        players = remote.start(SEQUENCE_COUNT)
        for step in range(STEPS):
            for sequence in random.permutation(SEQUENCE_COUNT).tolist():
                row = {spec.name: make_random_row(spec, random) for spec in policy.signature.inputs}
                feed = {name: to_declared_rank(array, declared[name]) for name, array in row.items()} | states[sequence]
                expected = dict(zip(names, reference.run(names, feed), strict=True))
                states[sequence] = {
                    state_input: expected.pop(state_output) for state_input, state_output in policy.pairs.items()
                }
                inputs = [
                    triton.InferInput(n, a.shape, DTYPES[a.dtype.name]).set_data_from_numpy(a) for n, a in row.items()
                ]
                reply = client.infer(path.stem, inputs, sequence_id=1 + sequence, sequence_start=step == 0)
                for served in (players.step(row, [sequence]), {name: reply.as_numpy(name) for name in expected}):
                    for name, value in expected.items():
                        assert served[name].size == value.size, name
                        if name not in sampled:
                            np.testing.assert_allclose(served[name].ravel(), value.ravel(), 1e-4, 1e-4, err_msg=name)


def run() -> None:
    if not (directory := os.environ.get("ONNX_FILES")):
        return print("Set ONNX_FILES to a directory of ONNX files")
    onnxruntime.set_default_logger_severity(4)
    counts: Counter[str] = Counter()
    for path in sorted(Path(directory).rglob("*.onnx")):
        try:
            reference = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception:
            counts["refused by plain ONNX Runtime"] += 1
            continue
        try:
            policy, pairs = matchfit.load(path), []
        except matchfit.MatchfitError as error:  # Use the flags that the error suggests.
            pairs = re.findall(r"--state (\S+)", str(error))
            policy = matchfit.load(path, state=dict(pair.split("=") for pair in pairs))
        compare_outputs(path, reference, policy, [f"--state={pair}" for pair in pairs])
        counts.update(["equal", policy.batching.partition(":")[0], *["needed --state"] * bool(pairs)])
        print(f"  {path.relative_to(directory)}: {policy.batching}", flush=True)
    print(dict(counts))
