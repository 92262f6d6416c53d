"""A run in progress: its iterations, evaluations and checkpoints."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from matchfit.envs.adapters.base import EnvAdapter
from matchfit.errors import MatchfitError
from matchfit.evaluation.gym import DEFAULT_MAX_STEPS
from matchfit.policy import runs
from matchfit.policy.base import Closeable
from matchfit.policy.loader import load
from matchfit.system.files import write_atomically
from matchfit_train.config.run_config import RunConfig
from matchfit_train.config.settings import read_settings
from matchfit_train.errors import DivergenceError
from matchfit_train.export.agent import ExportedAgent, make_metadata
from matchfit_train.run.checkpoints import PERIODIC_DIRECTORY, write_checkpoint
from matchfit_train.run.device_evaluation import DeviceEvaluator
from matchfit_train.run.metrics import MetricsRow, MetricsWriter, average_infos
from matchfit_train.run.migration import load_checkpoint
from matchfit_train.run.selection import CheckpointSelector, SelectionSettings
from matchfit_train.run.stopping import StopCriteria
from matchfit_train.spaces import Spaces
from matchfit_train.trainer import Trainer

if TYPE_CHECKING:
    from matchfit_train.league.pool import SnapshotPool

SAVE_INTERVAL_SECONDS, LOG_INTERVAL_SECONDS = 20.0, 2.0

RowCallback = Callable[[float, MetricsRow], bool]  # Takes the completed fraction, and returns whether to continue.


class TrainingRun(Closeable):
    def __init__(
        self,
        config: RunConfig,
        adapter: EnvAdapter,
        trainer: Trainer,
        directory: Path,
        start_time: float,
        pool: "SnapshotPool | None" = None,
        evaluator: DeviceEvaluator | None = None,
    ) -> None:
        self.pool = pool
        self.evaluator = evaluator
        self.config = config
        self.spaces = replace(Spaces.from_adapter(adapter), inputs=tuple(trainer.network.encoder.inputs))
        self.trainer = trainer
        self.directory = directory
        self.start_time = start_time
        self.origin: dict[str, Any] | None = None  # Describes the run that provided the initial weights.
        self.selector = CheckpointSelector(
            adapter,
            read_settings(SelectionSettings, config.settings),
            self._save_if_due,
            adapter.make_shared_eval_env(trainer.vector_env) if trainer.vector_env else None,
        )
        self._saved_at = -math.inf
        self._finished_at_evaluation = 0  # The number of training episodes that had ended at the last evaluation.
        self._is_start_unevaluated = False  # Whether loaded weights have yet to be a candidate for the best agent.

    @property
    def steps(self) -> int:
        return self.trainer.collector.steps

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.start_time

    def train(
        self,
        stop_criteria: StopCriteria,
        stop_event: threading.Event,
        report_row: RowCallback,
        stop_after_evaluation: bool = False,
    ) -> bool:
        """Train until `stop_criteria` are met or `report_row` returns False, and return whether either happened.

        If `stop_event` is set first, save the run and raise `KeyboardInterrupt`.
        """
        writer = MetricsWriter(self.directory, self.steps)
        self._save_if_due()
        if self._is_start_unevaluated:
            self._evaluate_initial_agent()
        first_step, first_second = self.steps, self.seconds
        logged_at = first_second
        is_done = is_evaluated = False
        while not (is_done or stop_event.is_set() or (stop_after_evaluation and is_evaluated)):
            previous_steps = self.steps
            if self.pool:
                self.pool.update_opponents(self.trainer.agent, self.steps)
            row: MetricsRow = self.trainer.run_iteration() if self._get_fraction(stop_criteria) < 1 else {}
            interval = self.selector.settings.checkpoint_interval
            if interval and self.steps // interval > previous_steps // interval:
                self._save_periodic_checkpoint()
            is_done = self._get_fraction(stop_criteria) >= 1
            is_evaluated = is_done or self._is_evaluation_due()
            if is_evaluated or self.seconds - logged_at >= LOG_INTERVAL_SECONDS:
                row["time/fps"] = (self.steps - first_step) / (self.seconds - first_second)
                row |= self.trainer.collector.episodes.compute_metrics()
                row |= average_infos(self.trainer.vector_env.get_recent_infos() if self.trainer.vector_env else [])
                row |= self.evaluate_agent() if is_evaluated else {}
                logged_at = self.seconds
                row |= {"step": self.steps, "seconds": round(logged_at, 2)}
                writer.write_row(row)
                is_done |= not report_row(min(self._get_fraction(stop_criteria), 1.0), row)
            self._save_if_due()
        if not self.selector.best_policy:
            self.evaluate_agent()
        self.save_checkpoint()
        if stop_event.is_set() and not is_done:
            raise KeyboardInterrupt
        return is_done

    def evaluate_agent(self) -> MetricsRow:
        """Score the exported network on the selection seeds, and store it if it is the best so far."""
        self._validate_weights()
        agent, episodes = self.export_agent(), self.trainer.collector.episodes
        known_episodes = self.evaluator.play_episodes(self.trainer.agent) if self.evaluator else []
        result, is_best = self.selector.evaluate_checkpoint(
            agent.policy, self.steps, episodes.expected_length, episodes.reports_success, known_episodes
        )
        self._finished_at_evaluation = episodes.finished_count
        if self.selector.shared_eval_env:
            self.trainer.restart_episodes()
        if is_best:
            self._save_agent(self.directory, agent)
        row = {f"eval/{name}": result[name] for name in ("episodes", "success_rate", "mean_steps_to_success")}
        return row | {"eval/mean_reward": result["mean_return"]}

    def export_agent(self) -> ExportedAgent:
        return ExportedAgent(self.trainer.agent, make_metadata(self.config, self.steps, self.origin))

    def save_checkpoint(self) -> None:
        self._validate_weights()
        state = self.trainer.state_dict() | ({"pool": self.pool.state_dict()} if self.pool else {})
        self._write_checkpoint(runs.get_checkpoint_path(self.directory, "last"), state)
        self._saved_at = time.monotonic()

    def restore_checkpoint(self) -> None:
        header, state = self._read_checkpoint("last")
        self._restore_best_agent()
        self.trainer.load_state_dict(state)
        if self.pool:
            self.pool.load_state_dict(state["pool"])
        self.start_time -= header["seconds"]
        self.origin = header["origin"]
        self.selector.evaluated_at = header["selection"].get("evaluated_at", self.steps)
        self.selector.due_at = header["selection"].get("due_at", self.selector.due_at)
        self._is_start_unevaluated = not header.get("evaluated") and bool(self.steps or self.origin)
        self.save_checkpoint()  # This proves that the directory is writable before anything else in it changes.

    def load_initial_weights(self, source: Path) -> None:
        """Start from the best agent and the last critics in `source`. Optimizers, replay and schedules start anew."""
        runs.read_run(source)
        paths = [path for which in ("last", "best") if (path := runs.get_checkpoint_path(source, which)).exists()]
        if not paths:
            raise MatchfitError(f"{source} has no checkpoint to start from; give a run that has best.safetensors")
        state: dict[str, Any] = {}
        for path in paths:
            header, saved = load_checkpoint(path)
            state |= saved
        try:
            for name, component in reversed(self.trainer.learner.get_components().items()):
                if isinstance(component, torch.nn.Module) and name in state:  # The network may contain the critic.
                    component.load_state_dict(state[name])
        except RuntimeError as error:
            description = f"{header['config']['algorithm']} on {header['config']['env']}"
            raise MatchfitError(
                f"the networks in {source} ({description}) do not fit this run; use the same spaces and layers"
            ) from error
        self.trainer.agent.load_state_dict(self.trainer.network.state_dict())
        self.origin = {"steps": header["steps"], **header["config"], "origin": header["origin"]}
        self._is_start_unevaluated = True

    def close(self) -> None:
        self.selector.close()

    def _restore_best_agent(self) -> None:
        """Export best.onnx again if it is missing or stale. That overwrites the network, so restore it afterwards."""
        agent_path = self.directory / runs.AGENT_FILENAME
        if runs.get_checkpoint_path(self.directory, "best").exists():
            header, state = self._read_checkpoint("best")
            if not agent_path.exists() or load(agent_path).metadata.get("steps") != header["steps"]:
                self.trainer.network.load_state_dict(state["network"])
                metadata = make_metadata(self.config, header["steps"], header["origin"])
                write_atomically(agent_path, ExportedAgent(self.trainer.network, metadata).model)
        if agent_path.exists():
            self.selector.set_baseline(load(agent_path))

    def _evaluate_initial_agent(self) -> None:
        """Make the loaded weights a candidate, without changing the schedule of evaluations."""
        schedule = self.selector.evaluated_at, self.selector.due_at
        self.evaluate_agent()
        self.selector.evaluated_at, self.selector.due_at = schedule
        self._is_start_unevaluated = False

    def _is_evaluation_due(self) -> bool:
        """An evaluation on the training environments restarts their episodes, so it first lets them finish some."""
        episodes = self.trainer.collector.episodes
        has_finished_few = episodes.finished_count - self._finished_at_evaluation < len(episodes.lengths)
        if self.selector.shared_eval_env and has_finished_few and episodes.lengths.max() < DEFAULT_MAX_STEPS:
            return False
        return self.selector.is_due(self.steps, episodes.rarely_succeeds)

    def _read_checkpoint(self, which: str) -> tuple[dict[str, Any], dict[str, Any]]:
        path = runs.get_checkpoint_path(self.directory, which)
        header, state = load_checkpoint(path)
        if differences := RunConfig.from_dict(header["config"]).list_differences(self.config):
            raise MatchfitError(f"{path} is from another run, with {differences[0]}; restore this run's checkpoint")
        if _get_signature(Spaces.from_dict(header["spaces"])) != _get_signature(self.spaces):
            raise MatchfitError(f"the spaces of {self.config.env} have changed since {path}; give another --out")
        return header, state

    def _get_fraction(self, stop_criteria: StopCriteria) -> float:
        return stop_criteria.get_fraction(self.config.settings, self.steps, self.seconds)

    def _save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= SAVE_INTERVAL_SECONDS:
            self.save_checkpoint()

    def _validate_weights(self) -> None:
        if not all(weight.isfinite().all() for weight in self.trainer.network.parameters()):
            raise DivergenceError

    def _save_agent(self, directory: Path, agent: ExportedAgent) -> None:
        """The checkpoint is written first. After a crash between the two writes, resuming exports it again."""
        agent.verify_outputs()
        self._write_checkpoint(
            runs.get_checkpoint_path(directory, "best"), {"network": self.trainer.agent.state_dict()}
        )
        write_atomically(directory / runs.AGENT_FILENAME, agent.model)

    def _save_periodic_checkpoint(self) -> None:
        """Write a directory that `evaluate`, `export` and `--init-from` read like a run's."""
        self._validate_weights()
        directory = self.directory / PERIODIC_DIRECTORY / str(self.steps)
        directory.mkdir(parents=True, exist_ok=True)
        self._save_agent(directory, self.export_agent())
        write_atomically(directory / runs.RECORD_FILENAME, (self.directory / runs.RECORD_FILENAME).read_bytes())

    def _write_checkpoint(self, path: Path, state: dict[str, Any]) -> None:
        header = {
            "steps": self.steps,
            "seconds": self.seconds,
            "config": self.config.to_dict(),
            "spaces": asdict(self.spaces),
            "origin": self.origin,
            "selection": {"evaluated_at": self.selector.evaluated_at, "due_at": self.selector.due_at},
            "evaluated": self.selector.evaluated_at == self.steps,
        }
        write_checkpoint(path, header, state)


def _get_signature(spaces: Spaces) -> tuple[Any, ...]:
    return [spec.tensor_spec for spec in spaces.inputs], spaces.actions
