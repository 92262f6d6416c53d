"""The recurrent core: optional attention over the last frames, then an optional LSTM, as in Lyu et al. (2024)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from matchfit.errors import MatchfitError
from matchfit_train.config.settings import SettingValues, read_settings, setting
from matchfit_train.networks.base import MLP
from matchfit_train.tensors import TensorDict, register_constants

EMBEDDING_SIZE = 64


@dataclass(frozen=True)
class RecurrentSettings:
    attention: bool = setting(False, "Attend to the last frames", defines_network=True)
    window_size: int = setting(
        5,
        "The number of frames attended to, including the current one",
        key="window",
        minimum=2,
        requires="attention",
        defines_network=True,
    )
    head_count: int = setting(
        8, "The number of attention heads", key="heads", minimum=1, requires="attention", defines_network=True
    )
    feed_forward_size: int = setting(
        128,
        "The width of the attention block's hidden layer",
        key="feed_forward",
        minimum=1,
        requires="attention",
        defines_network=True,
    )
    lstm: bool = setting(False, "Add an LSTM", defines_network=True)
    lstm_size: int = setting(
        64, "The size of the LSTM's hidden state", minimum=1, requires="lstm", defines_network=True
    )


def validate_recurrent_settings(settings: SettingValues) -> None:
    if EMBEDDING_SIZE % (head_count := read_settings(RecurrentSettings, settings).head_count):
        raise MatchfitError(f"heads = {head_count} does not divide the embedding size {EMBEDDING_SIZE}")


class RecurrentCore(nn.Module):
    """Maps features and state to features and state. Without attention and an LSTM it is the identity.

    Features that are not an embedding yet are embedded first, and also bypass the core, so that what is directly
    observable is learned as quickly as without it.
    """

    def __init__(self, feature_size: int, is_embedding: bool, settings: RecurrentSettings) -> None:
        super().__init__()
        is_recurrent = settings.attention or settings.lstm
        self.embedding = nn.Linear(feature_size, EMBEDDING_SIZE) if is_recurrent and not is_embedding else None
        self.attention = Attention(settings) if settings.attention else None
        self.lstm = nn.LSTMCell(EMBEDDING_SIZE, settings.lstm_size) if settings.lstm else None
        self.state_shapes: dict[str, tuple[int, ...]] = {}  # Without the batch axis.
        self.size = EMBEDDING_SIZE if is_recurrent else feature_size
        if self.lstm:
            nn.init.zeros_(self.lstm.bias_ih)
            forget_gate = slice(settings.lstm_size, 2 * settings.lstm_size)
            self.lstm.bias_ih.data[forget_gate] = 1  # Jozefowicz et al. (2015).
            self.state_shapes["h"] = self.state_shapes["c"] = (settings.lstm_size,)
            self.size = settings.lstm_size
        if self.attention:
            self.state_shapes["memory"] = (settings.window_size - 1, EMBEDDING_SIZE)
        if self.embedding:
            nn.init.orthogonal_(self.embedding.weight, (max(1, EMBEDDING_SIZE / feature_size) * 2) ** 0.5)
            self.size += feature_size

    def forward(self, features: Tensor, state: TensorDict, is_first: Tensor | None) -> tuple[Tensor, TensorDict]:
        """Map `features` [T × B, ·] to [T × B, size]. The state is zeroed before each step that `is_first` marks.

        `is_first` is [T, B], or None for a single step. `state` must be zero already where `is_first[0]` is true.
        """
        if not self.state_shapes:
            return features, state
        features = features.unsqueeze(0) if is_first is None else features.unflatten(0, is_first.shape)
        if is_first is not None and is_first.is_cpu and not is_first[1:].any():
            is_first = None
        state = dict(state)
        frames = self.embedding(features).relu() if self.embedding else features
        if self.attention:
            frames, state["memory"] = self.attention(frames, state["memory"], is_first)
        if self.lstm:
            frames, state["h"], state["c"] = _unroll_lstm(self.lstm, frames, state["h"], state["c"], is_first)
        if self.embedding:
            frames = torch.cat([frames, features], -1)
        return frames.flatten(0, 1), state


def _unroll_lstm(
    lstm: nn.LSTMCell, frames: Tensor, h: Tensor, c: Tensor, is_first: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    outputs = []
    for step, frame in enumerate(frames.unbind()):
        if is_first is not None and (not is_first.is_cpu or is_first[step].any()):
            continues = ~is_first[step, :, None]
            h, c = h * continues, c * continues
        h, c = lstm(frame, (h, c))
        outputs.append(h)
    return torch.stack(outputs), h, c


class Attention(nn.Module):
    """A transformer block (Vaswani et al., 2017) in which a frame attends to itself and the `window − 1` before it.

    Frames from before the episode count as zero embeddings, which is what a zeroed state holds.
    """

    head_sums: Tensor

    def __init__(self, settings: RecurrentSettings) -> None:
        super().__init__()
        self.window_size = settings.window_size
        self.head_size = EMBEDDING_SIZE // settings.head_count
        self.query = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE)
        self.merge = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE)
        self.key = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE, bias=False)
        self.value = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE, bias=False)
        self.position_bias = nn.Parameter(torch.zeros(self.window_size, settings.head_count))  # Oldest frame first.
        sizes = [EMBEDDING_SIZE, settings.feed_forward_size, EMBEDDING_SIZE]
        self.feed_forward = MLP(sizes, lambda: nn.ReLU(inplace=True), bfloat16=True)
        self.first_norm = nn.LayerNorm(EMBEDDING_SIZE, eps=1e-5)
        self.second_norm = nn.LayerNorm(EMBEDDING_SIZE, eps=1e-5)
        # This matrix sums each head's channels. The heads are too small for batched matrix products to be efficient.
        register_constants(self, head_sums=torch.eye(settings.head_count).repeat_interleave(self.head_size, 0))

    def forward(self, frames: Tensor, memory: Tensor, is_first: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the next `frames` [T, B, 64] and `memory` [B, window − 1, 64]. `is_first` is [T, B]."""
        step_count, memory_length = len(frames), self.window_size - 1
        tokens = torch.cat([memory.transpose(0, 1), frames])
        keys = self._make_windows(self.key(tokens), step_count)
        values = self._make_windows(self.value(tokens), step_count)
        # softmax(QKᵀ / √d)V, their equation 1. The scores are [window, T, B, heads].
        scores = (keys * self.query(frames)) @ (self.head_sums * self.head_size**-0.5)
        memory = tokens[step_count:]
        if is_first is not None:
            episode_ids = torch.cat([is_first.new_zeros(memory_length, is_first.shape[1]), is_first]).cumsum(0)
            is_same_episode = (self._make_windows(episode_ids, step_count) == episode_ids[memory_length:]).unsqueeze(-1)
            scores = scores * is_same_episode
            memory = memory * is_same_episode[1:, -1]
        weights = (scores + self.position_bias[:, None, None]).softmax(0)
        if is_first is not None:
            weights = weights * is_same_episode
        attended = (weights @ self.head_sums.T * values).sum(0)
        frames = self.first_norm(frames + self.merge(attended))
        frames = self.second_norm(frames + self.feed_forward(frames.flatten(0, 1)).view_as(frames))
        return frames, memory.transpose(0, 1)

    def _make_windows(self, sequence: Tensor, step_count: int) -> Tensor:
        """Reshape [window − 1 + T, ...] to [window, T, ...]."""
        if step_count == 1:
            return sequence.unsqueeze(1)
        offsets = torch.arange(self.window_size, device=sequence.device)
        indices = offsets[:, None] + torch.arange(step_count, device=sequence.device)
        return sequence.index_select(0, indices.flatten()).unflatten(0, indices.shape)
