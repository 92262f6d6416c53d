"""The registry of algorithms."""

from dataclasses import dataclass, field
from typing import Any

from matchfit_train import defaults
from matchfit_train.learners.base import Learner
from matchfit_train.learners.mpdqn import MPDQNLearner
from matchfit_train.learners.on_policy import OnPolicyLearner
from matchfit_train.learners.pddpg import PDDPGLearner
from matchfit_train.learners.sac import SACLearner

PLAIN = ("discrete", "multi_discrete", "continuous", "composite")
PARAMETERIZED = ("parameterized",)


@dataclass(frozen=True)
class Algorithm:
    """An entry of `ALGORITHMS`.

    Attributes:
        description: The line that `matchfit list algorithms` prints.
        learner: The class that builds the network and updates it.
        action_types: The types of action space that the learner supports.
        preset_sections: The sections of a preset file that apply, from `matchfit_train.defaults`.
        settings: The values that define the algorithm. They override the preset.
    """

    description: str
    learner: type[Learner]
    action_types: tuple[str, ...]
    preset_sections: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)


def _make_on_policy(description: str, sections: tuple[str, ...], **settings: Any) -> Algorithm:
    return Algorithm(description, OnPolicyLearner, PLAIN, sections, settings)


ALGORITHMS = {
    "ppo": _make_on_policy("PPO with no recurrent state", defaults.FEED_FORWARD_PPO),
    "rppo": _make_on_policy("PPO with an LSTM", defaults.PPO, lstm=True),
    "appo": _make_on_policy("PPO with attention over the last frames", defaults.PPO, attention=True),
    "arppo": _make_on_policy("PPO with attention and an LSTM", defaults.PPO, attention=True, lstm=True),
    "a2c": _make_on_policy("A2C with no recurrent state", defaults.A2C, objective="a2c"),
    "ra2c": _make_on_policy("A2C with an LSTM", defaults.A2C, objective="a2c", lstm=True),
    "hppo": Algorithm(
        "PPO with a categorical action type and Gaussian parameters",
        OnPolicyLearner,
        (*PARAMETERIZED, "composite"),
        defaults.HPPO,
    ),
    "pddpg": Algorithm("P-DDPG", PDDPGLearner, PARAMETERIZED, defaults.PDDPG),
    "mpdqn": Algorithm("Multi-pass P-DQN", MPDQNLearner, PARAMETERIZED, defaults.MPDQN),
    "sac": Algorithm(
        "Soft actor-critic",
        SACLearner,
        ("discrete", "continuous", *PARAMETERIZED),
        defaults.SAC,
        {"residual_critic": True},
    ),
}
