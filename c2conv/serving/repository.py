"""The models that are being served, and changes to them. Only the event loop calls this."""

from __future__ import annotations

import asyncio
import gc
import logging
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from c2conv.errors import Error, ModelError, listed
from c2conv.runtime.file_access import allow_files
from c2conv.serving.batching import Scheduler
from c2conv.serving.isolation import load_isolated
from c2conv.serving.layout import Layout
from c2conv.serving.loading import load, options_of
from c2conv.serving.logs import log
from c2conv.serving.model import ServedModel
from c2conv.serving.refusals import RequestError, Status, without_paths
from c2conv.serving.settings import Settings
from c2conv.serving.shipping import Shipment

_LOADING = "it is loading"
_UNLOADED = "it was unloaded"


class Repository:
    def __init__(self, settings: Settings, shipment: Shipment | None = None) -> None:
        """The models come from the `shipment`, or else from the path in the settings."""
        self._settings = settings
        options_of(settings)  # refuses a wrong flag once, and not for each model
        self._layout = shipment or Layout(settings)
        self._served: dict[str, dict[str, ServedModel]] = {}
        self._reasons = dict.fromkeys(self._layout.names(), _LOADING)
        """Why a model is not served, or why its last load failed."""
        self._loader = ThreadPoolExecutor(1, "c2conv-loading")
        self._one_change = asyncio.Lock()
        self._retired: set[Scheduler] = set()
        """Those of replaced and unloaded versions, until their last run has ended."""
        self._is_loading = False

    @property
    def is_ready(self) -> bool:
        """Whether all models are ready, except those that were unloaded on purpose."""
        absent = (why for name, why in self._reasons.items() if name not in self._served)
        return all(why == _UNLOADED for why in absent) and not any(m.problem for m in self.models())

    def models(self, name: str = "", version: str = "") -> list[ServedModel]:
        if not name:
            return [model for versions in self._served.values() for model in versions.values()]
        model = self.find(name, version)
        return [model] if version else list(self._served[name].values())

    def find(self, name: str, version: str = "") -> ServedModel:
        """Return a version of a model, by default the newest.

        A load or an unload may replace it during the caller's next `await`.
        """
        if name not in self._served:
            if (reason := self._reasons.get(name)) is None:
                served = f"It serves {listed(self._served)}" if self._served else "It serves none"
                raise RequestError(f"the server has no model {name!r}. {served}", Status.NOT_FOUND)
            status = Status.UNAVAILABLE if reason == _LOADING else Status.NOT_FOUND
            raise RequestError(f"the model {name!r} is not available: {reason}", status)
        versions = self._served[name]
        if version and version not in versions:
            raise RequestError(
                f"the model {name!r} has no version {version!r}. It serves {listed(versions)}",
                Status.NOT_FOUND,
            )
        return versions[version] if version else next(reversed(versions.values()))

    def index(self) -> list[dict[str, Any]]:
        entries = []
        for name in sorted({*self._layout.names(), *self._served}):
            reason = self._reasons.get(name, "")
            if name in self._served:
                note = {"reason": f"its last load failed: {reason}"} if reason else {}
                ready = {"name": name, "state": "READY", **note}
                for version, model in self._served[name].items():
                    problem = model.problem
                    down = {"state": "UNAVAILABLE", "reason": problem} if problem else {}
                    entries.append(ready | {"version": version} | down)
            else:
                state = "LOADING" if reason == _LOADING else "UNAVAILABLE"
                entries.append({"name": name, "state": state, "reason": reason or "not loaded"})
        return entries

    async def load_all(self) -> None:
        """Load every model that can be loaded. Raise an error if none could ever be served."""
        failures = []
        for name in list(self._reasons):
            try:
                await self.load(name)
            except Error as error:
                failures.append(str(error))
        may_load_later = self._layout.is_repository and self._settings.allow_model_control
        if not self._served and not may_load_later:
            raise ModelError("\n".join(failures) or f"{self._settings.path!r} holds no models")

    async def load(self, name: str) -> None:
        """Load a model from disk. The old versions serve until all the new ones are warm."""
        if name not in self._layout.names():
            raise RequestError(f"the repository has no model {name!r}", Status.NOT_FOUND)
        async with self._one_change:
            if name not in self._served:
                self._reasons[name] = _LOADING
            started = time.perf_counter()
            loaded = await asyncio.wrap_future(self._loader.submit(self._load_versions, name))
            if isinstance(loaded, str):
                self._reasons[name] = loaded
                raise RequestError(f"cannot load {name!r}: {loaded}")
            self._reasons.pop(name, None)
            self._retire(self._served.get(name, {}).values())
            self._served[name] = {model.version: model for model in loaded}
            for model in loaded:
                log(
                    "model_loaded",
                    model=name,
                    version=model.version,
                    seconds=round(time.perf_counter() - started, 2),
                    placement=model.description.placement,
                    batching=model.description.why_alone is None,
                )

    def _load_versions(self, name: str) -> list[ServedModel] | str:
        """Return the loaded versions, or the reason why one failed."""
        models: list[ServedModel] = []
        load_version = load if self._settings.in_process else load_isolated
        self._is_loading = True
        try:
            with allow_files() if self._settings.allow_files else nullcontext():
                for source in self._layout.sources(name):
                    models.append(load_version(source, self._settings))
        except Exception as error:
            for model in models:
                model.scheduler.close()
            bug = None if isinstance(error, Error) else error
            reason = repr(error) if bug else str(error)
            log("model_failed", logging.ERROR, bug, model=name, reason=reason)
            return without_paths(reason)
        finally:
            self._is_loading = False
        return models

    async def unload(self, name: str) -> None:
        async with self._one_change:
            is_known = name in self._served or name in self._reasons
            if not is_known and name not in self._layout.names():
                raise RequestError(f"the repository has no model {name!r}", Status.NOT_FOUND)
            self._retire(self._served.pop(name, {}).values())
            self._reasons[name] = _UNLOADED
            log("model_unloaded", model=name)

    def _retire(self, models: Iterable[ServedModel]) -> None:
        """Let these versions answer the requests that they accepted, and then free their memory."""
        schedulers = [model.scheduler for model in models]
        for scheduler in schedulers:
            scheduler.close()

        self._retired.update(schedulers)

        def free() -> None:
            while schedulers:
                schedulers[-1].join(None)
                self._retired.discard(schedulers.pop())
            gc.collect()

        if schedulers:  # on a thread of its own, so that a stuck run holds up no load and no exit
            threading.Thread(target=free, daemon=True).start()

    def close(self, seconds: float) -> bool:
        """Stop all schedulers, and return whether every run and load ended in time."""
        self._loader.shutdown(wait=False, cancel_futures=True)
        schedulers = [model.scheduler for model in self.models()] + list(self._retired.copy())
        for scheduler in schedulers:
            scheduler.close()
        return all(scheduler.join(seconds) for scheduler in schedulers) and not self._is_loading
