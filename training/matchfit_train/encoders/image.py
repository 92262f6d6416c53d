"""A small convolutional encoder for images of any size."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from matchfit.envs.spaces.observations import InputSpec
from matchfit_train.config.settings import setting
from matchfit_train.encoders.base import FrameStackSettings, InputEncoder
from matchfit_train.encoders.normalizer import Normalizer
from matchfit_train.tensors import register_constants

_MAX_FINAL_SIDE = 6  # Each convolution halves the image until no side is longer than this.
_LUMINANCE_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601.


@dataclass(frozen=True)
class ImageSettings(FrameStackSettings):
    grayscale: bool = setting(False, "Convert RGB images to their luminance", defines_network=True)
    max_side: int = setting(
        48, "Larger images are average-pooled to at most this side", key="image_side", minimum=8, defines_network=True
    )
    channels: int = setting(
        16,
        "The output channels of the first convolution; later ones have twice as many",
        minimum=1,
        defines_network=True,
    )


class ImageEncoder(InputEncoder):
    Settings = ImageSettings
    size = 128
    luminance_weights: Tensor

    def __init__(self, source: InputSpec, settings: ImageSettings) -> None:
        super().__init__(source, settings)
        _, channels, *sides = self._to_channels_first(torch.zeros(1, *source.shape)).shape
        self.pool_size = [math.ceil(side / settings.max_side) for side in sides]
        self.is_grayscale = settings.grayscale and channels == len(_LUMINANCE_WEIGHTS)
        register_constants(self, luminance_weights=torch.tensor(_LUMINANCE_WEIGHTS)[:, None, None])
        self.frame_count = settings.frame_count
        _, channels, *sides = self.prepare(torch.zeros(1, *source.shape)).shape
        channels *= self.frame_count
        self.normalizer = Normalizer(channels, trailing_axes=2)
        layers: list[nn.Module] = []
        while not layers or max(sides) > _MAX_FINAL_SIDE:
            output_channels = settings.channels * (2 if layers else 1)
            layers += [nn.Conv2d(channels, output_channels, 3, stride=2, padding=1), nn.ReLU(inplace=True)]
            channels = output_channels
            sides = [math.ceil(side / 2) for side in sides]
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * math.prod(sides), self.size), nn.ReLU())
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, math.sqrt(2))
                nn.init.zeros_(layer.bias)

    def prepare(self, obs: Tensor) -> Tensor:
        planes = self._to_channels_first(obs.float())
        if max(self.pool_size) > 1:
            planes = nn.functional.avg_pool2d(planes, self.pool_size, ceil_mode=True)
        return (planes * self.luminance_weights).sum(1, keepdim=True) if self.is_grayscale else planes

    def forward(self, prepared: Tensor) -> Tensor:
        return self.layers(self.normalizer(prepared).contiguous(memory_format=torch.channels_last))

    def update_statistics(self, prepared: Tensor) -> None:
        self.normalizer.update_statistics(prepared)

    def _to_channels_first(self, obs: Tensor) -> Tensor:
        shape = self.source.shape
        if len(shape) == 2:
            return obs.unsqueeze(1)
        if len(shape) == 4:  # A stack of color frames.
            return obs.permute(0, 1, 4, 2, 3).flatten(1, 2)
        return obs if shape[0] < shape[2] else obs.permute(0, 3, 1, 2)
