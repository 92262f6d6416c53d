"""Runs a simulator's functions on a GPU, with one thread for each world.

numba-cuda compiles the CPU's functions again as device functions. The result is cached as machine code, and launched
through the CUDA driver on the caller's stream, so a launch never waits and a CUDA graph can capture it.
"""

import ctypes
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import cuda

from matchfit.envs.kernels.jit import get_cache_directory
from matchfit.errors import MatchfitError
from matchfit.system.files import write_atomically

log = logging.getLogger(__name__)

_WARP_SIZE = 32
_RESIDENT_WARPS = 1024  # Roughly how many a large GPU runs at once, with the registers that these kernels need.


class DeviceArray(NamedTuple):
    """A C-contiguous array in a GPU's memory, which the caller owns."""

    address: int
    dtype: np.dtype
    shape: tuple[int, ...]


def make_kernel(function: Any) -> Callable[[int, tuple], None]:
    """Return the source of a kernel that calls the compiled `function` with each world's index and the arguments."""

    def run_worlds(world_count: int, arguments: tuple) -> None:
        index: int = cuda.grid(1)  # type: ignore[call-arg]
        if index < world_count:
            function(index, *arguments)

    return run_worlds


def get_block_size(world_count: int) -> int:
    """Worlds take different branches, which one warp runs serially, so a small batch uses partly empty warps."""
    return min(_WARP_SIZE, math.ceil(world_count / _RESIDENT_WARPS))


def launch_kernel(
    function: Any, arguments: Sequence[DeviceArray | int], world_count: int, block_size: int, stream: int
) -> None:
    """Enqueue `function` for each world on `stream`, in the current CUDA context."""
    from cuda.bindings import driver

    context = int(_unwrap_result(driver.cuCtxGetCurrent()))
    kernel = _load_kernel(function, tuple(map(_describe_type, arguments)), context)
    values = (world_count, *(value for argument in arguments for value in flatten_argument(argument)))
    grid, block = (math.ceil(world_count / block_size), 1, 1), (block_size, 1, 1)
    parameters = values, (ctypes.c_longlong,) * len(values)
    _unwrap_result(driver.cuLaunchKernel(kernel, *grid, *block, 0, stream, parameters, 0))


def flatten_argument(argument: DeviceArray | int) -> tuple[int, ...]:
    """Return the 64-bit parameters that numba's calling convention uses. An array starts with two unused pointers."""
    if not isinstance(argument, DeviceArray):
        return (int(argument),)
    address, dtype, shape = argument
    strides = (dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return 0, 0, math.prod(shape), dtype.itemsize, address, *shape, *strides


def compile_to_ptx(function: Any, arguments: Sequence[DeviceArray | int], capability: tuple[int, int]) -> str:
    return _compile_types(function, tuple(map(_describe_type, arguments)), capability)


def get_cache_path(function: Any, capability: tuple[int, int]) -> Path:
    """Return the path of a kernel's machine code. A function is always launched with the same types."""
    package, subpackage, *_ = function.py_func.__module__.split(".")
    return get_cache_directory(subpackage, package) / "{}.sm_{}{}.cubin".format(function.__name__, *capability)


def assemble_ptx(ptx: str, capability: tuple[int, int]) -> bytes:
    from cuda.core import Program, ProgramOptions

    return bytes(Program(ptx, "ptx", ProgramOptions(arch="sm_{}{}".format(*capability))).compile("cubin").code)


def _describe_type(argument: DeviceArray | int) -> tuple[np.dtype, int] | None:
    return (argument.dtype, len(argument.shape)) if isinstance(argument, DeviceArray) else None


def _compile_types(function: Any, descriptions: tuple, capability: tuple[int, int]) -> str:
    types = [
        numba.types.Array(numba.from_dtype(entry[0]), entry[1], "C") if entry else numba.int64 for entry in descriptions
    ]
    return cuda.compile_ptx(make_kernel(function), (numba.int64, numba.types.Tuple(types)), cc=capability)[0]


@cache
def _load_kernel(function: Any, descriptions: tuple, context: int) -> Any:
    from cuda.bindings import driver

    attributes, device = driver.CUdevice_attribute, _unwrap_result(driver.cuCtxGetDevice())
    major, minor = (
        _unwrap_result(driver.cuDeviceGetAttribute(getattr(attributes, name), device))
        for name in ("CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR", "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR")
    )
    path = get_cache_path(function, (major, minor))
    if path.exists():
        code = path.read_bytes()
    else:
        log.info("Compiling %s for the GPU; later runs load it from %s", function.__name__, path.parent)
        code = assemble_ptx(_compile_types(function, descriptions, (major, minor)), (major, minor))
        with suppress(OSError):  # The cache may be read-only.
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, code)
    module = _unwrap_result(driver.cuModuleLoadData(code))
    (kernel,) = _unwrap_result(driver.cuModuleEnumerateFunctions(1, module))
    _unwrap_result(driver.cuFuncLoad(kernel))
    return kernel


def _unwrap_result(result: tuple) -> Any:
    """Return the value of a call to the driver, or raise for its error code."""
    status, *values = result
    if status:
        raise MatchfitError(f"the CUDA driver reports {status.name} for a simulator's kernel; use --device cpu")
    return values[0] if values else None
