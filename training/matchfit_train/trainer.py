"""The trainer, which connects a collector to a learner."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from matchfit.envs.adapters.base import EnvAdapter
from matchfit.envs.vector.base import VectorEnv
from matchfit.policy.base import Closeable
from matchfit_train.algorithms import ALGORITHMS
from matchfit_train.collector import Collector
from matchfit_train.config.run_config import RunConfig
from matchfit_train.config.settings import RunSettings, read_settings
from matchfit_train.encoders.cells import CellSettings
from matchfit_train.encoders.masked import MaskedEncoder
from matchfit_train.encoders.mission import MissionEncoder
from matchfit_train.encoders.observation import ConcatenatedEncoder, CustomEncoder, ObservationEncoder
from matchfit_train.envs import HostEnv, TensorEnv
from matchfit_train.networks.base import Network
from matchfit_train.spaces import Spaces
from matchfit_train.wrappers import WRAPPERS

CPU = torch.device("cpu")


def build_network(config: RunConfig, spaces: Spaces, custom_encoder: nn.Module | None = None) -> Network:
    encoder: ObservationEncoder
    if custom_encoder is not None:
        encoder = CustomEncoder(spaces.encoded_inputs, custom_encoder)
    elif config.settings.get("mission") and any(spec.modality == "text" for spec in spaces.inputs):
        inputs = [spec for spec in spaces.inputs if spec.modality != "mask"]
        encoder = MissionEncoder(inputs, read_settings(CellSettings, config.settings))
    else:
        encoder = ConcatenatedEncoder(spaces.encoded_inputs, config.settings)
    if spaces.actions.is_masked:
        encoder = MaskedEncoder(encoder, spaces)
    return ALGORITHMS[config.algorithm].learner.build_network(encoder, spaces, config.settings)


class Trainer(Closeable):
    """Alternates between collecting a rollout and learning from it. It does not touch the file system."""

    def __init__(
        self,
        config: RunConfig,
        adapter: EnvAdapter,
        env: VectorEnv | TensorEnv,
        device: torch.device = CPU,
        custom_encoder: nn.Module | None = None,
    ) -> None:
        torch.manual_seed(config.seed)
        settings, spaces = config.settings, Spaces.from_adapter(adapter)
        self.device = device
        self.vector_env = env if isinstance(env, VectorEnv) else None
        self.network = build_network(config, spaces, custom_encoder).to(device)
        self.learner = ALGORITHMS[config.algorithm].learner(self.network, settings, device)
        if isinstance(env, VectorEnv):
            env = HostEnv(env, spaces.actions, device, provides_global_state=bool(self.network.global_state_size))
        wrappers = [wrapper(env, spaces, settings) for wrapper in WRAPPERS if wrapper.supports_spaces(spaces)]
        run_settings = read_settings(RunSettings, settings)
        self.collector = Collector(env, wrappers, self.learner, run_settings, config.seed, adapter.fold_seed)
        self._averaging_fraction = self.learner.update_settings.averaging_fraction
        self.average = None
        if self._averaging_fraction:
            self.average = AveragedModel(self.network, multi_avg_fn=self._average_weights)

    @property
    def agent(self) -> Network:
        """The network that is evaluated and exported."""
        return self.average.module if self.average else self.network  # type: ignore[return-value]

    def run_iteration(self) -> dict[str, float]:
        """Collect one rollout, learn from it, and return the learner's metrics."""
        self.learner.set_progress(self.collector.progress)
        metrics = self.learner.learn(self.collector.collect(), self.collector.progress)
        if self.average:
            self.average.update_parameters(self.network)
        return metrics

    def restart_episodes(self) -> None:
        self.collector.restart_episodes()
        self.learner.end_episodes()

    def state_dict(self) -> dict[str, Any]:
        state = self.learner.state_dict() | {"collector": self.collector.state_dict(), "rng": torch.get_rng_state()}
        if self.average:
            state |= {"average": self.agent.state_dict(), "average_count": self.average.n_averaged}
        if self.device.type == "cuda":
            state["cuda_rng"] = torch.cuda.get_rng_state(self.device)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state)
        if self.average:
            self.agent.load_state_dict(state["average"])
            self.average.n_averaged.copy_(state["average_count"])
        torch.set_rng_state(state["rng"])
        if self.device.type == "cuda" and "cuda_rng" in state:
            torch.cuda.set_rng_state(state["cuda_rng"], self.device)
        if not self.collector.load_state_dict(state["collector"]):
            self.learner.end_episodes()

    def close(self) -> None:
        self.learner.close()

    def _average_weights(self, averages: Any, weights: Any, count: Tensor | int) -> None:
        """Average over about the last `averaging` fraction of the iterations (Polyak and Juditsky, 1992)."""
        decay = 1 - min(1.0, 1 / (self._averaging_fraction * (int(count) + 1)))
        get_ema_multi_avg_fn(decay)(averages, weights, count)
