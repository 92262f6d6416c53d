"""Selection and configuration of the torch device."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import onnx.parser
import torch

from matchfit.errors import MatchfitError
from matchfit.policy.devices import open_session
from matchfit.system.cpus import count_usable_cpus
from matchfit.system.memory import retain_freed_memory

log = logging.getLogger(__name__)

_MIN_BFLOAT16_MULTIPLICATIONS = 1 << 22  # In one layer. Below this, the conversions cost more than they save.
_RETAINED_HEAP_BYTES = 256 << 20
_IDENTITY_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Identity(x) }'
_MAX_AUTOMATIC_THREADS = 8  # More do not speed up the default batches.


def select_device(name: str) -> torch.device:
    """Return the device for "cpu", "cuda", "cuda:N" or "auto", or raise if torch cannot use it."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        log.info("Training on %s", "cuda" if name == "cuda" else f"the CPU, as torch {torch.__version__} finds no GPU")
    device_type, _, index = name.partition(":")
    if name != "cpu" and (device_type != "cuda" or not (index or "0").isdecimal()):
        raise MatchfitError(f"there is no device {name!r}; choose cpu, cuda, cuda:N or auto")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        cause = (
            "it finds no such GPU; check nvidia-smi" if torch.version.cuda else "it is a CPU build; install a CUDA one"
        )
        raise MatchfitError(f"torch {torch.__version__} cannot train on {name}: {cause}, or use --device cpu")
    return torch.device(name)


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` is a CPU that multiplies faster in bfloat16 than in float32.

    That holds for Intel's with AMX and for AMD's with AVX-512 BF16. Only AMD's processors report SSE4a.
    """
    if device.type != "cpu":
        return False
    has_feature = torch.cpu.get_capabilities().get
    return bool(has_feature("amx_bf16") or (has_feature("avx512_bf16") and has_feature("sse4a")))


def should_use_bfloat16(multiplication_count: int, device: torch.device) -> bool:
    return multiplication_count >= _MIN_BFLOAT16_MULTIPLICATIONS and has_fast_bfloat16(device)


def resolve_thread_count(thread_count: int) -> int:
    """Return the number of threads to start for the setting `threads`."""
    return min(thread_count or _MAX_AUTOMATIC_THREADS, count_usable_cpus())


@contextmanager
def configure_torch(thread_count: int) -> Iterator[None]:
    """For one run, set the thread count, flush denormal numbers, which are slow, and let a GPU multiply in TF32."""
    retain_freed_memory(_RETAINED_HEAP_BYTES)
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(resolve_thread_count(thread_count))
    # The first ONNX Runtime session of a process turns flushing off, so it must not be the first evaluation's.
    open_session(onnx.parser.parse_model(_IDENTITY_MODEL).SerializeToString(), {}, "cpu")
    torch.set_flush_denormal(True)
    previous_precision = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.backends.cuda.matmul.fp32_precision = previous_precision
        torch.set_num_threads(previous_thread_count)
