"""Conversion of PCG64 state between a NumPy generator and the engine's record."""

import numpy as np


def get_rng_state(generator: np.random.Generator) -> tuple[int, ...]:
    """Return the generator's state as the fields of one record of `matchfit.envs.kernels.rng`."""
    state = generator.bit_generator.state
    counter, increment = state["state"]["state"], state["state"]["inc"]
    return *divmod(counter, 1 << 64), *divmod(increment, 1 << 64), state["has_uint32"], state["uinteger"]


def set_rng_state(generator: np.random.Generator, rng_state: np.void) -> None:
    high, low, increment_high, increment_low, has_uint32, buffered_uint32 = rng_state.item()
    generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": high << 64 | low, "inc": increment_high << 64 | increment_low},
        "has_uint32": has_uint32,
        "uinteger": buffered_uint32,
    }
