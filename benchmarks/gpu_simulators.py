"""The simulators on a GPU: agent steps a second with random actions, in a CUDA graph."""

from functools import partial
from typing import Any

import torch
from benchmarks.measure import compare_measurements, measure_call_rate

from matchfit.envs.adapters import make_adapter
from matchfit.hfo.game import world
from matchfit_train.cuda_graphs import make_graphed
from matchfit_train.device_envs import make_device_env

HFO = "matchfit/HFO-v0"
TASKS = {
    "HFO, empty goal": (HFO, {}),
    "HFO, 3v3": (HFO, {"offense_agents": 3, "defense_npcs": 3}),
    "FourRooms, with the engine's generator": ("matchfit/FourRooms-v1", {}),
    "BabyAI-GoToLocal, with layouts from the host": ("BabyAI-GoToLocal-v0", {}),
}
_STEPS_PER_CALL = 16
_WARMUP_CALLS = 8  # The graph is captured during these, and the episodes leave their initial states.


def measure_rate(name: str, settings: dict[str, Any], num_envs: int, device: torch.device) -> float:
    adapter = make_adapter(name, settings)
    env = make_device_env(adapter, num_envs * adapter.agent_count, device)
    env.reset(seed=0)
    low, high = (torch.from_numpy(bound).to(device) for bound in (world.PARAMS_LOW, world.PARAMS_HIGH))

    def run_steps() -> tuple[()]:
        for _ in range(_STEPS_PER_CALL):
            action = {"action": torch.randint(adapter.actions.sizes[0], (env.num_envs,), device=device)}
            if name == HFO:
                action["params"] = low.lerp(high, torch.rand(env.num_envs, len(low), device=device))
            env.step(action)
        return ()

    run_graph = make_graphed(run_steps, device, is_static=True)

    def run_rollout() -> None:
        env.refresh_layouts()
        run_graph()
        torch.get_device_module(device).synchronize()

    for _ in range(_WARMUP_CALLS):
        run_rollout()
    return measure_call_rate(run_rollout, _STEPS_PER_CALL * env.num_envs, seconds=1.5)


def run() -> None:
    if not torch.cuda.is_available():
        return print("Skipped, because torch finds no GPU")
    for title, (name, settings) in TASKS.items():
        sizes = (1024, 65_536) if name == HFO else (1024, 8192)
        trials = {
            f"{size:,} worlds": partial(measure_rate, name, settings, size, torch.device("cuda")) for size in sizes
        }
        compare_measurements(title, "agent steps/s", trials, rounds=1)
