"""`matchfit_train.train`."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import nn

from matchfit.envs.adapters.base import ServerOptions
from matchfit.envs.vector.sync import EnvConstructor
from matchfit.errors import MatchfitError
from matchfit_train.config.settings import SettingValues
from matchfit_train.devices import configure_torch, select_device
from matchfit_train.run.builder import RunBuilder, TrainArguments
from matchfit_train.run.directory import is_finished
from matchfit_train.run.league import train_alternating, train_self_play
from matchfit_train.run.metrics import MetricsRow
from matchfit_train.run.resuming import complete_arguments
from matchfit_train.run.stopping import StopCriteria, catch_stop_signals

log = logging.getLogger(__name__)


def train(
    algorithm: str | None = None,
    env: str | EnvConstructor | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    seed: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    settings: SettingValues | None = None,
    preset: str | None = None,
    wrappers: Sequence[str] | None = None,
    callback: Callable[[MetricsRow], bool | None] | None = None,
    encoder: nn.Module | Callable[[Any], nn.Module] | None = None,
    against: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    device: str = "cpu",
    resume: bool = False,
    init_from: str | os.PathLike[str] | None = None,
    servers: int | None = None,
    hfo_root: str | os.PathLike[str] | None = None,
    progress: Callable[[float, MetricsRow], None] | None = None,
) -> Path:
    """Train an agent, and return its run directory.

    SIGINT and SIGTERM save the run and then raise `KeyboardInterrupt`. A second signal stops without saving.

    Args:
        algorithm: A name from `matchfit list algorithms`.
        env: An id, `module:Id`, `module:function`, or a function that returns a new environment at each call: a
            Gymnasium environment, a Gymnasium vector environment or a PettingZoo environment.
        out: The run directory. It must be new or empty, unless `resume` is set.
        seed: The run's seed. The default is 0.
        steps: Stop at this number of environment steps, counted over all resumes.
        minutes: Stop at this training time, counted over all resumes.
        settings: Values by setting key. The environment's keys are written `env.KEY`.
        preset: "default", "paper" or "replication".
        wrappers: The wrappers to apply to the environment, innermost first, each as `module:name`.
        callback: Receives the metrics of each evaluation, and stops the run by returning False.
        encoder: A torch module, or a function from the observation space to one. It maps float32 observations in the
            environment's units (a dictionary if there are several inputs) to features `[B, n]`.
        against: For HFO and PettingZoo, the policies that play the other side. "league" trains that side too.
        device: "cpu", "cuda", "cuda:N" or "auto".
        resume: Continue the run in `out`, or start it if there is none. If `algorithm` or `env` is omitted, the
            run provides it, and also its budget.
        init_from: A run directory whose best agent provides the initial weights.
        servers: For HFO, train against this many servers instead of the simulator.
        hfo_root: Take those servers from this installation of upstream HFO.
        progress: Receives the completed fraction of the run and every row of metrics.
    """
    start_time = time.monotonic()
    if out is None:
        raise MatchfitError("give the run directory as out")
    directory = Path(out).expanduser()
    stop_criteria = StopCriteria.from_arguments(steps, minutes)
    arguments = TrainArguments(
        algorithm or "",
        "" if env is None else env,
        directory,
        seed,
        settings or {},
        preset,
        encoder,
        [os.fspath(policy) for policy in ([against] if isinstance(against, str | os.PathLike) else against)],
        resume,
        Path(init_from).expanduser() if init_from else None,
        ServerOptions(servers, Path(hfo_root) if hfo_root else None) if servers or hfo_root else None,
        [wrappers] if isinstance(wrappers, str) else wrappers,
    )
    if algorithm is None or env is None:
        arguments, stop_criteria = complete_arguments(arguments, stop_criteria)

    def report_row(fraction: float, row: MetricsRow) -> bool:
        if progress:
            progress(fraction, row)
        should_continue = callback(dict(row)) if callback and "eval/episodes" in row else None
        return should_continue is None or bool(should_continue)

    with ExitStack() as stack:
        torch_device = select_device(device)
        builders = [RunBuilder(arguments, torch_device, stack)]
        if resume and is_finished(directory, builders[0].config, stop_criteria):
            log.info("%s is finished", directory)
            return directory
        has_onnx_league = builders[0].opponents.is_league and not builders[0].has_mixed_line_ups
        if has_onnx_league and builders[0].adapter.domain == "hfo":
            builders.append(RunBuilder(builders[0].make_opponent_arguments(), torch_device, stack))
        stack.enter_context(configure_torch(builders[0].config.settings["threads"]))
        if torch_device.type == "cuda":  # The simulators launch their kernels in the current device's context.
            stack.enter_context(torch.cuda.device(torch_device))
        stop_event = stack.enter_context(catch_stop_signals())
        sides = [(builder.open_run(stop_criteria, start_time, stack), builder.opponents) for builder in builders]
        if len(sides) > 1:
            train_alternating(sides, stop_criteria, stop_event, report_row)
        elif has_onnx_league:
            train_self_play(*sides[0], stop_criteria, stop_event, report_row)
        else:
            sides[0][0].train(stop_criteria, stop_event, report_row)
    return directory
