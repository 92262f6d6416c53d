"""torch-ac's frames per second, with the layers of `--preset paper` and its own defaults, which are the paper's."""

import sys
import time

import gymnasium
import numpy as np
import torch
import torch_ac
from minigrid.wrappers import ImgObsWrapper
from torch import nn

import matchfit.envs  # noqa: F401


class Model(nn.Module, torch_ac.RecurrentACModel):
    memory_size = 6 * 64  # the LSTM's two vectors and four earlier frames

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, 32, 4), nn.ReLU(), nn.Conv2d(32, 64, 4), nn.ReLU(), nn.Flatten())
        self.attention = nn.MultiheadAttention(64, 8, batch_first=True)
        self.feed_forward = nn.Sequential(nn.Linear(64, 2048), nn.ReLU(), nn.Linear(2048, 64))
        self.norms, self.lstm = nn.ModuleList([nn.LayerNorm(64), nn.LayerNorm(64)]), nn.LSTMCell(64, 64)
        self.actor, self.critic = (nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, n)) for n in (7, 1))

    def forward(self, obs: torch.Tensor, recurrent_state: torch.Tensor) -> tuple:
        frame, recurrent_state = self.encoder(obs.permute(0, 3, 1, 2))[:, None], recurrent_state.view(-1, 6, 64)
        window = torch.cat([recurrent_state[:, 2:], frame], 1)
        frame = self.norms[0](frame + self.attention(frame, window, window, need_weights=False)[0])[:, 0]
        h, c = self.lstm(
            self.norms[1](frame + self.feed_forward(frame)), (recurrent_state[:, 0], recurrent_state[:, 1])
        )
        distribution = torch.distributions.Categorical(logits=self.actor(h))
        return distribution, self.critic(h).squeeze(1), torch.cat([h, c, window[:, 1:].flatten(1)], 1)


torch.set_num_threads(int(sys.argv[2]))
envs = [ImgObsWrapper(gymnasium.make(sys.argv[1])) for _ in range(16)]
algo = torch_ac.PPOAlgo(envs, Model(), preprocess_obss=lambda obs, device: torch.from_numpy(np.array(obs)).float())
algo.update_parameters(algo.collect_experiences()[0])
start_time = time.perf_counter()
for _ in range(2):
    algo.update_parameters(algo.collect_experiences()[0])
print(2 * algo.num_frames / (time.perf_counter() - start_time))
