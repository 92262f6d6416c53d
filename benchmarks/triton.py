"""The Triton server from nvidia-pytriton, and load for any Open Inference server from Triton's clients and h2load."""

import itertools
import os
import queue
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
import tritonclient.grpc as triton
import tritonclient.http as triton_http
from benchmarks.measure import PEERS, find_peer_python
from tests.helpers import find_free_port, wait_until
from tritonclient.grpc import service_pb2

# IDs are restarted and never ended, since ending hundreds of sequences at once can crash Triton's Python backend.
_SEQUENCE_IDS = itertools.cycle(range(1, 1001))
_CONFIG = """
backend: "python"
max_batch_size: 64
input { name: "obs" data_type: TYPE_UINT8 dims: [7, 7, 3] }
output { name: "action" data_type: TYPE_INT64 dims: [1] reshape { shape: [] } }
output { name: "logits" data_type: TYPE_FP32 dims: [7] }
output { name: "value" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
instance_group { kind: KIND_CPU count: 1 }
sequence_batching { max_sequence_idle_microseconds: 3600000000 oldest { max_candidate_sequences: 1024 } }
"""


@contextmanager
def run_triton_server(model: Path) -> Iterator[SimpleNamespace | None]:
    """Yield the server's gRPC `address`, its `rest` address and `restart`, or None if Triton is not installed."""
    if not (python := find_peer_python("pytriton")):
        yield None
        return
    script = "import sys, sysconfig; print(sysconfig.get_path('purelib'), '%d.%d' % sys.version_info[:2], sep='\\n')"
    packages, version = subprocess.check_output([python, "-c", script], text=True).splitlines()
    home, port, http_port = Path(packages, "pytriton/tritonserver"), find_free_port(), find_free_port()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        models, backends = Path(scratch, "models"), Path(scratch, "backends")
        (directory := Path(models, model.stem, "1")).mkdir(parents=True)
        shutil.copy(PEERS / "triton_model.py", directory / "model.py")
        (directory.parent / "config.pbtxt").write_text(_CONFIG)
        (backends / "python").mkdir(parents=True)
        for file in (*home.glob("backends/python/*"), *home.glob(f"python_backend_stubs/{version}/*")):
            (backends / "python" / file.name).symlink_to(file)
        command = [str(home / "bin/tritonserver"), f"--model-repository={models}", f"--backend-directory={backends}"]
        command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}", "--allow-metrics=0"]
        command += ["--http-address=127.0.0.1", f"--http-port={http_port}"]
        command += ["--exit-timeout-secs=0", "--log-info=0", "--log-warning=0"]
        command += ["--backend-config=python,shm-default-byte-size=67108864"]  # It then need not grow under load.
        env = os.environ | {
            "PATH": f"{Path(python).parent}:{os.defpath}",  # The backend uses the first Python on the path.
            "LD_LIBRARY_PATH": f"{packages}/nvidia_pytriton.libs",
            "AGENT": str(model),
        }

        def restart_server() -> None:
            running.close()
            streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            server = running.enter_context(subprocess.Popen(command, env=env, process_group=0, **streams))
            running.callback(os.killpg, server.pid, 9)
            wait_until(lambda: _is_model_ready(f"127.0.0.1:{port}", model.stem))

        restart_server()
        yield SimpleNamespace(address=f"127.0.0.1:{port}", rest=f"127.0.0.1:{http_port}", restart=restart_server)


def retry_after_crash(server: SimpleNamespace, measure: Callable[[], Any]) -> Any:
    """Triton's Python backend sometimes crashes under load. Then restart it, and repeat the measurement."""
    for _ in range(5):
        try:
            return measure()
        except Exception as error:
            print(f"  Restarting Triton after {type(error).__name__}", flush=True)
            server.restart()
    return measure()


def _is_model_ready(address: str, name: str) -> bool:
    with suppress(triton.InferenceServerException), triton.InferenceServerClient(address) as client:
        return client.is_model_ready(name)
    return False


def _make_inputs(library: Any, obs: np.ndarray) -> list[Any]:
    return [library.InferInput("obs", list(obs.shape), "UINT8").set_data_from_numpy(obs)]


@contextmanager
def open_sequences(server: Any, name: str, protocol: str, obs: np.ndarray) -> Iterator[Callable[[], np.ndarray]]:
    """Yield a function that steps one sequence for each row of `obs`. `protocol` is "stream", "unary" or "REST"."""
    library, address = (triton_http, server.rest) if protocol == "REST" else (triton, server.address)
    results: queue.SimpleQueue = queue.SimpleQueue()
    sequence_ids = [next(_SEQUENCE_IDS) for _ in obs]

    def step(**flags: bool) -> np.ndarray:
        for row, sequence_id in enumerate(sequence_ids):
            inputs = _make_inputs(library, obs[row : row + 1])
            if protocol == "stream":
                client.async_stream_infer(name, inputs, sequence_id=sequence_id, **flags)
            else:
                timeout = {"client_timeout": 20} if protocol == "unary" else {}
                results.put(client.infer(name, inputs, sequence_id=sequence_id, **timeout, **flags))
        replies = [results.get(timeout=20) for _ in obs]
        if errors := [reply for reply in replies if isinstance(reply, Exception)]:
            raise errors[0]
        return np.concatenate([reply.as_numpy("logits") for reply in replies])

    with library.InferenceServerClient(address) as client, ExitStack() as cleanup:
        if protocol == "stream":
            client.start_stream(lambda result, error: results.put(result or error))
            cleanup.callback(client.stop_stream, cancel_requests=True)
        step(sequence_start=True)
        yield step


def measure_h2load(server: Any, name: str, protocol: str, obs: np.ndarray, seconds: int = 1) -> float:
    """Return the steps a second of one closed-loop h2load process, with its own sequence, for each row of `obs`."""
    with tempfile.TemporaryDirectory() as scratch, triton.InferenceServerClient(server.address) as client:
        commands = []
        for row in obs[:, None]:
            sequence_id = next(_SEQUENCE_IDS)
            client.infer(name, _make_inputs(triton, row), sequence_id=sequence_id, sequence_start=True)
            if protocol == "REST":
                make_body = triton_http.InferenceServerClient.generate_request_body
                body, length = make_body(_make_inputs(triton_http, row), sequence_id=sequence_id)
                flags = ["--h1", "-H", f"Inference-Header-Content-Length: {length}"]
                url = f"http://{server.rest}/v2/models/{name}/infer"
            else:
                request = service_pb2.ModelInferRequest(model_name=name, raw_input_contents=[row.tobytes()])
                request.inputs.add(name="obs", datatype="UINT8", shape=row.shape)
                request.parameters["sequence_id"].int64_param = sequence_id
                body = request.ByteSize().to_bytes(5) + request.SerializeToString()
                flags = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
                url = f"http://{server.address}/inference.GRPCInferenceService/ModelInfer"
            (path := Path(scratch, str(sequence_id))).write_bytes(body)
            commands.append(["h2load", "--warm-up-time=800ms", f"--duration={seconds}", f"--data={path}", *flags])
        # Each process waits for its URL, so that all start together and their measured intervals coincide.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen([*command, "--input-file=-"], **pipes) for command in commands]
        wait_until(lambda: all(psutil.Process(item.pid).status() == psutil.STATUS_SLEEPING for item in processes))
        for process in processes:
            print(url, file=process.stdin, flush=True)
        for process in processes:
            process.stdin.close()
        reports = []
        for process in processes:
            with process:
                reports.append(process.stdout.read())
    step_count, failure_count, data_bytes = (
        sum(int(re.search(pattern, report)[1]) for report in reports)
        for pattern in (r"(\d+) succeeded", r"(\d+) failed", r"\((\d+)\) data")
    )
    # h2load does not read gRPC's status, but a failed call has no message.
    assert step_count and not failure_count and data_bytes > 100 * step_count, reports[0]
    return step_count / seconds
