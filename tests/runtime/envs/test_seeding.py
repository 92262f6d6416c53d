"""Seeding many generators at once."""

import numpy as np
import pytest

from matchfit.envs.kernels.rng import make_rng_states
from matchfit.envs.kernels.seeding import make_consecutive_rng_states


@pytest.mark.parametrize("first_seed", [0, 2**32 - 50, 2**62 + 12345, 2**63 - 50, 2**64 - 101, 2**64 - 50, 2**70])
def test_the_states_equal_numpys(first_seed):
    expected = make_rng_states(range(first_seed, first_seed + 100))
    np.testing.assert_array_equal(make_consecutive_rng_states(first_seed, 100), expected)


def test_a_negative_seed_is_rejected():
    with pytest.raises(ValueError, match="non-negative"):
        make_consecutive_rng_states(-1, 100)
