"""The decorator for numba kernels, and their cache.

numba's own cache notices changes only in a kernel's own file, and will not read from a directory that it cannot write.
Ours is keyed on every file of its subpackage that holds kernels, and may be read-only, as it is in the images.
A kernel that cannot be read from the cache is compiled, and one that cannot be saved to it stays in memory.
"""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.core.caching import InTreeCacheLocator
from numba.core.sigutils import normalize_signature

from matchfit.envs.kernels.compilation import guard_compilation

F = TypeVar("F", bound=Callable[..., Any])
Record: TypeAlias = Any  # one element of a structured array; kernels reach its fields as attributes

_KERNEL_IMPORTS = (b"from matchfit.envs.kernels.jit import", b"from numba.extending import")


@cache
def get_cache_directory(subpackage: str, package: str = "matchfit") -> Path:
    """Return the directory that caches the kernels of a subpackage, such as `hfo`."""
    source_directory = Path(import_module(package).__path__[0], subpackage)
    paths = [*sorted(source_directory.rglob("*.py")), *sorted(Path(__file__).parent.glob("*.py"))]
    sources = [path.read_bytes() for path in paths]
    kernels = b"".join(source for source in sources if any(line in source for line in _KERNEL_IMPORTS))
    stamp = hashlib.sha256(kernels + numba.__version__.encode()).hexdigest()[:16]
    home = os.environ.get("MATCHFIT_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "matchfit"
    return Path(home).expanduser() / stamp


class Locator(InTreeCacheLocator):
    def __init__(self, py_func: Callable[..., Any], py_file: str) -> None:
        super().__init__(py_func, py_file)
        package, subpackage, *_ = py_func.__module__.split(".")
        self.directory = get_cache_directory(subpackage, package)

    def get_cache_path(self) -> str:
        return str(self.directory)

    def get_source_stamp(self) -> str:
        return self.directory.name

    def ensure_cache_path(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)


def device_function(function: F) -> F:
    """Compile a function that only kernels call."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(F, numba.njit(error_model="numpy", **options)(function))  # type: ignore[call-overload]


def inline_function(function: F) -> F:
    """Compile a function that is inlined into its callers, which lets it return a view of an array."""
    return cast(F, numba.njit(inline="always")(function))


def kernel(function: F) -> F:
    """Compile a function that Python calls. Kernels allocate nothing, which lets numba skip reference counting."""
    return _make_cached_dispatcher(function, _nrt=False)


def parallel_kernel(function: F) -> F:
    """Compile a kernel whose `numba.prange` loops run on several threads."""
    return _make_cached_dispatcher(function, parallel=True)


def _make_cached_dispatcher(function: F, **options: bool) -> F:
    decorate = numba.njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True, **options)  # type: ignore[call-overload]
    compiled, uncached = decorate(function), decorate(function)  # code is freed with the dispatcher that compiled it
    compile_with_cache = compiled.compile

    def compile_despite_cache_errors(signature: Any) -> Any:
        directory, lock_name = compiled.stats.cache_path, f"{function.__module__}.{function.__name__}.lock"
        try:
            with guard_compilation(Path(directory, lock_name) if directory else None):
                return compile_with_cache(signature)
        except (OSError, EOFError, pickle.UnpicklingError):
            argument_types = tuple(normalize_signature(signature)[0])
            if argument_types not in compiled.overloads:  # loading failed; a failure to save comes after compiling
                _delete_cache_files(function, Path(compiled.stats.cache_path))
                uncached.compile(signature)
                compiled.add_overload(uncached.overloads[argument_types])
            return compile_with_cache(signature)  # finds the overload in memory

    compiled.compile = compile_despite_cache_errors
    others, numba.config.CACHE_LOCATOR_CLASSES = numba.config.CACHE_LOCATOR_CLASSES, f"{__name__}.Locator"  # type: ignore[attr-defined]
    try:
        compiled.enable_caching()
    except RuntimeError:  # the directory cannot be made, so each process compiles for itself
        pass
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = others  # type: ignore[attr-defined]
    return cast(F, compiled)


def _delete_cache_files(function: Callable[..., Any], directory: Path) -> None:
    """Delete a kernel's damaged files if the cache is writable, so that the next process can save the kernel."""
    with suppress(OSError):
        for path in directory.glob(f"*.{function.__qualname__}-*.nb[ic]"):
            path.unlink()
