"""The arguments of a resume that names only the run directory."""

from dataclasses import replace
from typing import Any

from matchfit.envs.adapters.base import ServerOptions
from matchfit.envs.adapters.factory import validate_recorded_env
from matchfit.errors import MatchfitError
from matchfit.policy import runs
from matchfit_train.run.builder import TrainArguments
from matchfit_train.run.migration import read_config
from matchfit_train.run.stopping import StopCriteria


def complete_arguments(arguments: TrainArguments, stop_criteria: StopCriteria) -> tuple[TrainArguments, StopCriteria]:
    """Take what `arguments` and `stop_criteria` lack from the stored run, which never names a module or a host."""
    directory = arguments.directory
    if not (arguments.resume and (directory / runs.RECORD_FILENAME).exists()):
        raise MatchfitError(f"{directory} holds no run to resume, so give an algorithm and an environment")
    stored, record = read_config(directory), runs.read_run(directory)
    changes: dict[str, Any] = {"algorithm": arguments.algorithm or stored.algorithm, "env": arguments.env or stored.env}
    if not arguments.env:
        validate_recorded_env(stored.env, str(directory))
    if not arguments.against:
        changes["against"] = [source for source in record.get("opponent_sources", ()) if "://" not in source]
    if not arguments.servers and record.get("servers"):
        if "upstream" in record["servers"]:
            raise MatchfitError(f"{directory} was trained on upstream's servers; add --hfo-root")
        changes["servers"] = ServerOptions()
    if stop_criteria == StopCriteria():
        budget = record.get("budget") or {}
        stop_criteria = StopCriteria.from_arguments(budget.get("steps"), budget.get("minutes"))
    return replace(arguments, **changes), stop_criteria
