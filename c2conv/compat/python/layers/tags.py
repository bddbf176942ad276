"""Tags, which keep a layer out of some of a model's nets."""

from __future__ import annotations

from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import ClassVar

ACTIVE_TAGS: ContextVar[tuple[str, ...]] = ContextVar("tags", default=())


class Tags(ContextDecorator):
    """The layers that are made in `with Tags(...)` get these tags."""

    EXCLUDE_FROM_TRAIN = "exclude_from_train"
    EXCLUDE_FROM_EVAL = "exclude_from_eval"
    EXCLUDE_FROM_PREDICTION = "exclude_from_prediction"
    TRAIN_ONLY: ClassVar = [EXCLUDE_FROM_PREDICTION, EXCLUDE_FROM_EVAL]
    EVAL_ONLY: ClassVar = [EXCLUDE_FROM_PREDICTION, EXCLUDE_FROM_TRAIN]
    PREDICTION_ONLY: ClassVar = [EXCLUDE_FROM_TRAIN, EXCLUDE_FROM_EVAL]

    def __init__(self, tags: str | list[str]) -> None:
        self.tags = [tags] if isinstance(tags, str) else tags

    def __enter__(self) -> None:
        ACTIVE_TAGS.set((*ACTIVE_TAGS.get(), *self.tags))

    def __exit__(self, *_: object) -> None:
        active = ACTIVE_TAGS.get()
        ACTIVE_TAGS.set(active[: len(active) - len(self.tags)])
