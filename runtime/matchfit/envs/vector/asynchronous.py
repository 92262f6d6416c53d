"""Slow environments, distributed over worker processes. The results equal those of `SyncVectorEnv`.

A worker runs this module and not the user's script, so a script needs no `__main__` guard, and a notebook works.
"""

import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from matchfit.envs.vector.base import VectorEnv, VectorStep, concatenate_rows, concatenate_steps
from matchfit.errors import MatchfitError
from matchfit.policy.signature import Tensors, select_rows
from matchfit.system.processes import ProcessGroup


class AsyncVectorEnv(VectorEnv):
    """`make_shard(n)` makes a worker's n rows. Each `agent_count` adjacent rows share an episode and a seed."""

    def __init__(
        self, make_shard: Callable[[int], VectorEnv], num_envs: int, worker_count: int, agent_count: int
    ) -> None:
        self.num_envs = num_envs
        self._agent_count = agent_count
        boundaries = (np.linspace(0, num_envs // agent_count, worker_count + 1).astype(int) * agent_count).tolist()
        self._slices = dict(enumerate(slice(*pair) for pair in pairwise(boundaries)))  # Each worker's environments.
        self._connections: list[Connection] = []
        self._processes = ProcessGroup()
        try:
            for _ in self._slices:
                self._start_worker()
            specs = _serialize_registry()
            self._call_workers(
                {index: (specs, make_shard, rows.stop - rows.start) for index, rows in self._slices.items()}
            )
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int) -> Tensors:
        requests = {index: ("reset", seed + rows.start // self._agent_count) for index, rows in self._slices.items()}
        return concatenate_rows(self._call_workers(requests))

    def reset_where(self, mask: np.ndarray) -> Tensors:
        requests = {index: ("reset_where", mask[rows]) for index, rows in self._slices.items()}
        return concatenate_rows(self._call_workers(requests))

    def step(self, outputs: Tensors, env_indices: np.ndarray | None = None) -> VectorStep:
        indices = np.arange(self.num_envs) if env_indices is None else env_indices
        requests = {}
        for index, rows in self._slices.items():
            if (mask := (indices >= rows.start) & (indices < rows.stop)).any():
                local_indices = None if env_indices is None else indices[mask] - rows.start
                requests[index] = "step", select_rows(outputs, mask), local_indices
        return concatenate_steps(self._call_workers(requests))

    def apply_to_env(self, env_index: int, function: Callable[[Any], Any]) -> Any:
        index, rows = next(entry for entry in self._slices.items() if env_index < entry[1].stop)
        return self._call_workers({index: ("apply_to_env", env_index - rows.start, function)})[0]

    def get_global_state(self) -> np.ndarray:
        return np.concatenate(self._call_workers(dict.fromkeys(self._slices, ("get_global_state",))))

    def get_recent_infos(self) -> list[dict[str, float]]:
        return [
            info for infos in self._call_workers(dict.fromkeys(self._slices, ("get_recent_infos",))) for info in infos
        ]

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        self._processes.close()

    def _start_worker(self) -> None:
        parent_socket, worker_socket = socket.socketpair()
        with worker_socket:
            command = [sys.executable, "-m", __name__, str(worker_socket.fileno())]
            variables = {"OMP_NUM_THREADS": "1"} | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            self._processes.start_process(command, env=variables, pass_fds=[worker_socket.fileno()])
        self._connections.append(Connection(parent_socket.detach()))

    def _call_workers(self, requests: dict[int, Any]) -> list[Any]:
        try:
            for index, request in requests.items():
                self._connections[index].send_bytes(cloudpickle.dumps(request))
            replies = [self._connections[index].recv() for index in requests]
        except (EOFError, OSError) as error:
            raise MatchfitError("a process that steps the environment has died; see its output above") from error
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies


def _serialize_registry() -> dict[str, bytes]:
    """Return the registered environments that can be pickled, since a user's function may make any of them by id."""
    specs = {}
    for env_id, spec in gymnasium.registry.items():
        with suppress(TypeError, pickle.PicklingError):
            specs[env_id] = cloudpickle.dumps(spec)
    return specs


def _serve_requests(connection: Connection) -> None:
    """Reply until the parent closes the connection. Only the parent reacts to a signal, after saving its run."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        specs, make_shard, num_envs = connection.recv()
        for env_id, content in specs.items():
            with suppress(ImportError):  # Its module was not imported from a file.
                gymnasium.registry.setdefault(env_id, pickle.loads(content))
        with closing(make_shard(num_envs)) as vector_env:
            connection.send(None)
            while True:
                method_name, *arguments = connection.recv()
                connection.send(getattr(vector_env, method_name)(*arguments))
    except Exception as error:
        failure = RuntimeError(f"the environment failed in a worker process:\n{traceback.format_exc()}")
        with suppress(OSError):
            connection.send(error if type(error) is MatchfitError else failure)


if __name__ == "__main__":
    _serve_requests(Connection(int(sys.argv[1])))
