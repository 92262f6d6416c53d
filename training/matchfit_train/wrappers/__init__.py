"""Wrappers change the observations, rewards or episodes of training. Evaluation never uses them."""

from matchfit_train.wrappers.base import Wrapper
from matchfit_train.wrappers.exploration import GridExploration
from matchfit_train.wrappers.normalization import RewardNormalizer
from matchfit_train.wrappers.penalties import Penalties
from matchfit_train.wrappers.randomization import LayoutRefresh
from matchfit_train.wrappers.time_limits import TimeLimitDetector

# In the order in which they apply.
WRAPPERS: tuple[type[Wrapper], ...] = (LayoutRefresh, TimeLimitDetector, GridExploration, Penalties, RewardNormalizer)
