"""Opening an ONNX Runtime session on the requested device, with no silent fallback."""

import contextlib
import ctypes
import io
import os
import time
from collections.abc import Callable, Mapping
from functools import cache
from importlib import metadata

import onnxruntime as ort

from matchfit.errors import MatchfitError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# By default, TF32 reduces precision, and convolution algorithms are benchmarked for each new batch size.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


class CudaError(MatchfitError):
    """CUDA inference is not available. The first argument is the reason."""

    def __str__(self) -> str:
        return f"cannot run on CUDA: {self.args[0]}"


def list_runtime_wheels() -> list[str]:
    return [name for name in ("onnxruntime", "onnxruntime-gpu") if any(metadata.distributions(name=name))]


@cache
def find_cuda_problem() -> str | None:
    """Return the reason why CUDA inference cannot work on this machine, or None."""
    if len(list_runtime_wheels()) > 1:
        return "onnxruntime and onnxruntime-gpu overwrite each other; uninstall both and install onnxruntime-gpu"
    if CUDA not in ort.get_available_providers():
        return "this ONNX Runtime is the CPU build; install onnxruntime-gpu in its place"
    return _find_driver_problem() or find_missing_cuda_library()


def _get_required_cuda_major() -> int:
    """Return the major CUDA version that ONNX Runtime was built for, or 0 if it is unknown."""
    return int(str(getattr(ort, "cuda_version", "") or 0).partition(".")[0])


def _find_driver_problem() -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "the NVIDIA driver (libcuda.so.1) is missing; install it, or give the container --gpus all"
    version = ctypes.c_int()  # 1000 × major + 10 × minor
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor = version.value // 1000, version.value % 1000 // 10
    if 0 < major < _get_required_cuda_major():
        return (
            f"this ONNX Runtime is built for CUDA {_get_required_cuda_major()}, and the NVIDIA driver goes up to CUDA "
            f"{major}.{minor}; upgrade the driver, or install an onnxruntime-gpu that is built for CUDA {major}"
        )
    if code := driver.cuInit(0):
        return f"the NVIDIA driver finds no usable GPU (CUDA error {code}); check nvidia-smi"
    return None


def find_missing_cuda_library() -> str | None:
    if not (major := _get_required_cuda_major()):
        return None
    with contextlib.redirect_stdout(io.StringIO()):
        ort.preload_dlls()
    versioned = [f"{name}.so.{major}" for name in ("libcudart", "libcublasLt", "libcublas")]
    for library in (*versioned, "libcurand.so.10", "libcudnn.so.9"):
        if error := _get_load_error(library):
            others = [other for other in (major - 1, major + 1) if not _get_load_error(f"libcudart.so.{other}")]
            hint = f", while the libraries here are CUDA {others[0]}'s" if others else ""
            return (
                f"this ONNX Runtime is built for CUDA {major}, and {library} cannot load ({error}){hint}; "
                "install matchfit with its [cuda] extra"
            )
    return None


def _get_load_error(library: str) -> str | None:
    try:
        ctypes.CDLL(library)
    except OSError as error:
        return str(error)
    return None


def open_session(
    model: bytes,
    weights: Mapping[str, memoryview],
    device: str,
    *,
    optimize: bool = True,
    thread_count: int = 1,
    use_cuda_graph: bool = False,
) -> ort.InferenceSession:
    """Open `model` on "cpu" or "cuda". `weights` has the content of each external weight file."""
    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        ort.disable_telemetry_events()  # The variable has no effect if ONNX Runtime was imported before matchfit.
    if device == "cuda":
        ort.set_default_logger_severity(3)  # The CUDA provider logs a warning for each ScatterND node, in each session.
    options = _make_options(weights, optimize, thread_count)
    if device == "cpu":
        return ort.InferenceSession(model, options, [CPU], enable_fallback=False)
    if problem := find_cuda_problem():
        raise CudaError(problem)
    provider = CUDA, _CUDA_OPTIONS | {"enable_cuda_graph": str(int(use_cuda_graph))}
    try:
        session = ort.InferenceSession(model, options, [provider, CPU], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        raise CudaError(f"ONNX Runtime cannot start CUDA: {' '.join(str(error).split())[-300:]}") from None
    if CUDA not in session.get_providers():
        raise CudaError(
            "ONNX Runtime fell back to the CPU, though the driver and the libraries of CUDA "
            f"{_get_required_cuda_major()} load; check that cuDNN is built for that CUDA and supports the GPU"
        )
    return session


def measure_seconds(function: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """Return the shortest time of up to ten calls of `function`. A slow function is called once."""
    durations: list[float] = []
    while len(durations) < 10 and sum(durations) < 0.05:
        start_time = clock()
        function()
        durations.append(clock() - start_time)
    return min(durations)


def _make_options(weights: Mapping[str, memoryview], optimize: bool, thread_count: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Between runs, the protocols need the cores.
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False  # The arena would retain the memory of the largest batch.
    options.enable_mem_pattern = False  # This would retain an allocation plan for every shape.
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if weights:
        contents = list(weights.values())
        options.add_external_initializers_from_files_in_memory(list(weights), contents, list(map(len, contents)))
    return options
