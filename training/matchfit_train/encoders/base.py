"""The interface of the encoder for one input."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from matchfit.envs.spaces.observations import InputSpec
from matchfit_train.config.settings import NoSettings, setting

ILLEGAL_LOGIT = -1e9


@dataclass(frozen=True)
class FrameStackSettings:
    frame_count: int = setting(
        1,
        "The number of recent observations that the encoder reads. The agent keeps them as state",
        key="frame_stack",
        minimum=1,
        maximum=64,
        defines_network=True,
    )


class InputEncoder(nn.Module):
    """Maps one input [N, ...] to features [N, size], by `prepare` and then `forward`.

    Args:
        source: The input's description.
        settings: An instance of the class's `Settings`.
    """

    Settings: ClassVar[type] = NoSettings
    is_embedding = False  # Whether the recurrent core can take the features without a further layer.
    frame_count = 1  # The number of prepared observations, concatenated along axis 1, that `forward` takes.
    size: int

    def __init__(self, source: InputSpec, settings: Any) -> None:
        super().__init__()
        self.source = source

    def prepare(self, obs: Tensor) -> Tensor:
        """Apply the part that training never changes, which therefore runs once per observation."""
        return obs

    def update_statistics(self, prepared: Tensor) -> None:
        """Update any running statistics."""

    def get_action_mask(self, prepared: Tensor) -> Tensor | None:
        """Return [N, actions], which is 0 for legal actions and very negative for illegal ones."""
        return None

    def get_reflection(self, prepared: Tensor) -> Tensor | None:
        """Return [N, 1], which is −1 where the features are mirrored and 1 elsewhere."""
        return None

    def make_example(self, batch_size: int, rng: np.random.Generator) -> np.ndarray:
        """Return random inputs, for tracing and checking an export."""
        return make_random_input(self.source, batch_size, rng)


def make_random_input(spec: InputSpec, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    shape = (batch_size, *spec.shape)
    if spec.sizes:
        return (rng.integers(spec.sizes, size=(batch_size, len(spec.sizes))) + spec.starts).reshape(shape)
    if spec.dtype == "float32":
        return rng.uniform(-1, 1, shape).astype(np.float32)
    return rng.integers(256 if spec.modality == "image" else 2, size=shape).astype(spec.dtype)
