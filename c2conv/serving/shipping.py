"""Read the models on one machine, to serve them on others that lack their files."""

from __future__ import annotations

import logging
import pickle
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from c2conv.errors import Error, ModelError
from c2conv.runtime.file_access import allow_files
from c2conv.serving.layout import Layout, Source
from c2conv.serving.loading import read_source
from c2conv.serving.logs import log
from c2conv.serving.settings import Settings


class Shipment:
    """All the models under a path, in memory. It stands in for a `Layout`, and can be pickled."""

    def __init__(self, settings: Settings) -> None:
        layout = Layout(settings)
        self.is_repository = layout.is_repository
        self._sources: dict[str, list[Source]] = {}
        self._failures: dict[str, str] = {}
        for name in layout.names():
            try:
                with allow_files() if settings.allow_files else nullcontext():
                    self._sources[name] = [_packed(each, settings) for each in layout.sources(name)]
            except Error as error:
                self._failures[name] = str(error)
        if not self._sources:
            causes = (f"cannot load {name!r}: {why}" for name, why in self._failures.items())
            raise ModelError("\n".join(causes) or f"{settings.path!r} holds no models")
        for name, reason in self._failures.items():
            log("model_failed", logging.ERROR, model=name, reason=reason)

    def names(self) -> list[str]:
        return sorted([*self._sources, *self._failures])

    def sources(self, name: str) -> list[Source]:
        if name in self._failures:
            raise ModelError(self._failures[name])
        return self._sources[name]


def _packed(source: Source, settings: Settings) -> Source:
    # Ray keeps an array once on each node, where bytes would be copied into every replica.
    data = pickle.dumps(read_source(source, settings), pickle.HIGHEST_PROTOCOL)
    return replace(source, pickled=np.frombuffer(data, np.uint8))
