"""The observation and action spaces of a task. Checkpoints store them, so that an export needs no environment."""

from dataclasses import dataclass
from typing import Any, Self

import msgspec

from matchfit.envs.adapters.base import EnvAdapter
from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.spaces.observations import InputSpec

GLOBAL_STATE = "critic/global_state"  # The observation key of what only a centralized critic reads.
LEGAL_ACTIONS = "head/legal_actions"  # The key of the action mask in a prepared observation.
AUXILIARY_TARGET = "auxiliary/target"  # The observation key of the labels for an auxiliary loss.


@dataclass(frozen=True)
class Spaces:
    inputs: tuple[InputSpec, ...]
    actions: ActionSpec
    global_state_size: int = 0
    domain: str = ""  # As in `EnvAdapter`.

    @classmethod
    def from_adapter(cls, adapter: EnvAdapter) -> Self:
        return cls(adapter.inputs, adapter.actions, adapter.global_state_size, adapter.domain)

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        return msgspec.convert(record, cls)

    @property
    def encoded_inputs(self) -> tuple[InputSpec, ...]:
        """The inputs that have an encoder of their own. Text is encoded together with the cells that it refers to."""
        return tuple(spec for spec in self.inputs if spec.modality not in ("text", "mask"))
