"""The served models, which are reloaded when their files change."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from matchfit.errors import MatchfitError, RequestError, suggest_name
from matchfit.policy import runs
from matchfit.policy.devices import find_cuda_problem
from matchfit.policy.loader import locate_model
from matchfit.policy.local import OnnxPolicy
from matchfit.serving.batcher import Batcher, Scheduler, make_version_error
from matchfit.serving.limits import Limits
from matchfit.serving.metrics import Metrics
from matchfit.serving.watcher import FileWatcher

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_UNLOAD_DELAY_SECONDS = 2.0  # A file may be missing for this long while it is replaced.
_SESSION_BYTES = 2 << 20  # The memory of a loaded model, besides its weights.


class ModelRepository:
    def __init__(
        self,
        sources: Sequence[str],
        device: str,
        pairs: Mapping[str, str],
        limits: Limits,
        metrics: Metrics,
        scheduler: Scheduler,
    ) -> None:
        self._device, self._pairs, self._limits = device, pairs, limits
        self._metrics, self._scheduler = metrics, scheduler
        # Loading may capture CUDA graphs, which must not overlap other CUDA calls.
        self._executor = scheduler.gpu_executor if device != "cpu" and not find_cuda_problem() else None
        self._directories = [
            path for path in map(Path, sources) if path.is_dir() and not (path / runs.RECORD_FILENAME).exists()
        ]
        self._files = [locate_model(source) for source in sources if Path(source) not in self._directories]
        self.models: dict[str, Batcher] = {}  # The current version of each model.
        self._retired: dict[Batcher, float] = {}  # Earlier versions, with their times of retirement.
        self._watchers: dict[str, FileWatcher] = {}
        self._last_seen_times: dict[str, float] = {}
        for name, path in self._scan_sources():
            if name in self._watchers and (other := self._watchers[name].path) != path:
                raise MatchfitError(f"{other} and {path} would both be served as {name}; rename one")
            watcher = self._watchers[name] = FileWatcher(path)
            watcher.mark_read()
            arguments = name, path
            policy = self._executor.submit(self._open_model, *arguments).result() if self._executor else None
            self._install_version(policy or self._open_model(*arguments))
            watcher.mark_loaded()
        if not self.models:
            raise MatchfitError(f"there is no model in {', '.join(sources)}; give .onnx files or run directories")
        if unused := set(pairs).difference(*(batcher.policy.input_names for batcher in self.models.values())):
            raise MatchfitError(f"no model has an input {min(unused)}; check --state against matchfit inspect")

    def get_batcher(self, name: str, version: str = "") -> Batcher:
        """Return the model `name` in `version`, or in its current version if that is empty."""
        if (current := self.models.get(name)) and version in ("", current.version):
            return current
        for batcher in self._retired:
            if (batcher.name, batcher.version) == (name, version):
                return batcher
        if current:
            raise make_version_error(name, version)
        raise RequestError(
            "NOT_FOUND", f"the server has no model {name[:80]!r}; {suggest_name(name[:80], self.models)}"
        )

    async def watch_files(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            now = time.monotonic()
            for name, path in self._scan_sources():
                if name not in self._watchers:
                    self._watchers[name] = await asyncio.to_thread(FileWatcher, path)
                if self._watchers[name].path == path:
                    self._last_seen_times[name] = now
                    await self._reload_if_changed(name, self._watchers[name])
            for name in list(self._watchers):
                if now - self._last_seen_times.setdefault(name, now) > _UNLOAD_DELAY_SECONDS:
                    del self._watchers[name], self._last_seen_times[name]
                    if batcher := self.models.pop(name, None):
                        self._retired[batcher] = time.monotonic()
                        log.info("Unloaded %s, whose file is gone", name)
            self._evict_retired_versions()

    def _scan_sources(self) -> list[tuple[str, Path]]:
        files = list(self._files)
        for directory in self._directories:
            files += [(path.stem, path) for path in sorted(directory.glob("[!.]*.onnx"))]
            files += [(path.parent.name, path) for path in sorted(directory.glob(f"[!.]*/{runs.AGENT_FILENAME}"))]
        return files

    def _open_model(self, name: str, path: Path) -> OnnxPolicy:
        options = {"max_threads": self._scheduler.cpu_count, "max_device_rows": self._limits.max_sequences}
        return OnnxPolicy(path.read_bytes(), name, self._device, self._pairs, path, **options)

    async def _reload_if_changed(self, name: str, watcher: FileWatcher) -> None:
        if watcher.is_unchanged() or not await asyncio.to_thread(watcher.is_write_complete):
            return
        watcher.mark_read()
        try:
            loop = asyncio.get_running_loop()
            policy = await loop.run_in_executor(self._executor, self._open_model, name, watcher.path)
        except (MatchfitError, OSError) as error:
            self._metrics.loads.labels(name, "failed").inc()
            log.warning("%s%s", error, "; the previous version remains in service" * (name in self.models))
            return
        if watcher.is_unchanged():  # Otherwise a file changed while it was read.
            self._install_version(policy)
            watcher.mark_loaded()

    def _install_version(self, policy: OnnxPolicy) -> None:
        if current := self.models.get(policy.name):
            if current.version == policy.version:
                return
            self._retired[current] = time.monotonic()
        self.models[policy.name] = Batcher(policy, self._scheduler, self._metrics)
        self._metrics.loads.labels(policy.name, "ok").inc()
        device = "GPU" if policy.device == "cuda" else "CPU"
        log.info("Loaded %s, version %s, on the %s, %s", policy.name, policy.version, device, policy.batching)

    def _evict_retired_versions(self) -> None:
        """Close retired versions that are idle, and the least recently used ones beyond half of the memory limit.

        A model's most recently used version is exempt from the size limit, so that one reload interrupts no episode.
        """
        available_bytes, exempt_names = self._limits.max_megabytes << 19, set[str]()
        for batcher in sorted(self._retired, key=lambda item: (item.last_used_time, self._retired[item]), reverse=True):
            size = batcher.weight_bytes + _SESSION_BYTES
            idle_seconds = time.monotonic() - max(batcher.last_used_time, self._retired[batcher])
            is_exempt = batcher.last_used_time > 0 and batcher.name not in exempt_names
            if idle_seconds < self._limits.idle_timeout_seconds and (is_exempt or size <= available_bytes):
                available_bytes -= size
                exempt_names.add(batcher.name)
            else:
                batcher.close()
                del self._retired[batcher]
