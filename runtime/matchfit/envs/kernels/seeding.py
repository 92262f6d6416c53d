"""Generator states for a range of seeds, in array operations. NumPy seeds only one generator at a time, and slowly.

The arithmetic is that of NumPy's `SeedSequence` and of PCG64's initialization (O'Neill, 2014).
"""

from collections.abc import Callable
from itertools import permutations

import numpy as np

from matchfit.envs.kernels.rng import RNG_STATE, make_rng_states

_MIN_VECTORIZED_COUNT = 16
_POOL_SIZE = 4
_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_MASK_32, _MASK_64 = (1 << 32) - 1, (1 << 64) - 1


def make_consecutive_rng_states(first_seed: int, count: int) -> np.ndarray:
    """Return the same states as `make_rng_states(range(first_seed, first_seed + count))`."""
    if count < _MIN_VECTORIZED_COUNT or not 0 <= first_seed <= _MASK_64 - count:
        return make_rng_states(range(first_seed, first_seed + count))
    words = _expand_seeds(np.arange(count, dtype=np.uint64) + np.uint64(first_seed))
    state_high, state_low, stream_high, stream_low = words.astype(object).T  # Python integers hold 128 bits.
    increments = (stream_high << 64 | stream_low) << 1 | 1
    counters = ((state_high << 64 | state_low) + increments) * _PCG_MULTIPLIER + increments
    states = np.zeros(count, RNG_STATE)
    for prefix, values in (("", counters), ("step_", increments)):
        states[f"{prefix}high"], states[f"{prefix}low"] = values >> 64 & _MASK_64, values & _MASK_64
    return states


def _expand_seeds(seeds: np.ndarray) -> np.ndarray:
    """Return [seeds, 4]: `SeedSequence(seed).generate_state(4, np.uint64)` for each seed."""
    hash_input, hash_output = _make_hash(0x43B0D7E5, 0x931E8875), _make_hash(0x8B51F9DD, 0x58F38DED)
    zeros = np.zeros_like(seeds)
    pool = [hash_input(words.astype(np.uint32)) for words in (seeds, seeds >> 32, zeros, zeros)]
    for source, destination in permutations(range(_POOL_SIZE), 2):
        mixed = pool[destination] * np.uint32(0xCA01F9DD) - hash_input(pool[source]) * np.uint32(0x4973F715)
        pool[destination] = mixed ^ mixed >> 16
    return np.stack([hash_output(words) for words in pool * 2], axis=1).astype("<u4").view("<u8")


def _make_hash(constant: int, multiplier: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a hash of 32-bit words, whose `constant` is multiplied by `multiplier` at every call."""

    def hash_words(words: np.ndarray) -> np.ndarray:
        nonlocal constant
        previous_constant, constant = constant, constant * multiplier & _MASK_32
        product = (words ^ np.uint32(previous_constant)) * np.uint32(constant)
        return product ^ product >> 16

    return hash_words
