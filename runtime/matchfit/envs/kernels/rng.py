"""One random number generator for each world, usable in kernels and saved as a plain array.

The generator reproduces NumPy's PCG64 exactly, so a seed gives the batched engine the same layouts as MiniGrid.
"""

from collections.abc import Sequence

import numpy as np
from numba import uint64

from matchfit.envs.kernels.jit import Record, device_function

RNG_STATE = np.dtype(
    [(name, "u8") for name in ("high", "low", "step_high", "step_low", "has_half", "half")], align=True
)

_MULTIPLIER_HIGH, _MULTIPLIER_LOW = np.uint64(0x2360ED051FC65DA4), np.uint64(0x4385DF649FCCF645)
_HALF, _LOW_HALF = np.uint64(32), np.uint64(0xFFFFFFFF)


def make_rng_states(seeds: Sequence[int | None]) -> np.ndarray:
    """Return one generator state for each seed. A seed of None uses the operating system's entropy."""
    states = (np.random.PCG64(seed).state["state"] for seed in seeds)
    return np.array([(*divmod(s["state"], 1 << 64), *divmod(s["inc"], 1 << 64), 0, 0) for s in states], RNG_STATE)


@device_function
def _next_uint64(rng_state: Record) -> int:
    a, b = rng_state.low, _MULTIPLIER_LOW
    middle = (a >> _HALF) * (b & _LOW_HALF) + ((a & _LOW_HALF) * (b & _LOW_HALF) >> _HALF)
    carry = ((a & _LOW_HALF) * (b >> _HALF) + (middle & _LOW_HALF)) >> _HALF
    high = (a >> _HALF) * (b >> _HALF) + (middle >> _HALF) + carry + rng_state.high * b + a * _MULTIPLIER_HIGH
    rng_state.low = a * b + rng_state.step_low
    rng_state.high = high + rng_state.step_high + uint64(rng_state.low < rng_state.step_low)
    folded, rotation = rng_state.high ^ rng_state.low, rng_state.high >> uint64(58)
    return (folded >> rotation) | (folded << ((uint64(64) - rotation) & uint64(63)))


@device_function
def uniform(rng_state: Record, low: float, high: float) -> float:
    return low + (high - low) * np.int64(_next_uint64(rng_state) >> uint64(11)) * 2.0**-53


@device_function
def integer(rng_state: Record, low: int, high: int) -> int:
    """Sample uniformly from [low, high) by Lemire's method on 32-bit words, as `Generator.integers` does."""
    span = uint64(high - low)
    if span == 1:
        return low
    while True:
        if rng_state.has_half:
            word, rng_state.has_half = rng_state.half, 0
        else:
            bits = _next_uint64(rng_state)
            word, rng_state.half, rng_state.has_half = bits & _LOW_HALF, bits >> _HALF, 1
        scaled = word * span
        if (scaled & _LOW_HALF) >= (_LOW_HALF + uint64(1) - span) % span:
            return low + np.int64(scaled >> _HALF)  # type: ignore[return-value]
