"""Child workspaces, which share some blobs with their parent and keep the others to themselves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping, MutableSet
from dataclasses import dataclass, field
from typing import cast

from c2conv.compat.execution.state import Deferred, Store
from c2conv.netdef.blobs import Blob


@dataclass(frozen=True)
class _Family:
    """Says where each of a child's blobs is. It is apart from the child to avoid a cycle."""

    parent: Store
    links: dict[str, str] | None
    own: Store = field(default_factory=Store)

    def locate(self, name: str) -> tuple[Store, str]:
        """Return the store that holds a blob, or would hold it, and the blob's name there."""
        if name not in self.own.blobs:
            if self.links is None and name in self.parent.blobs:
                return self.parent, name
            if self.links is not None and name in self.links:
                return self.parent, self.links[name]
        return self.own, name


class ChildStore(Store):
    def __init__(self, parent: Store, links: dict[str, str] | None = None) -> None:
        """`links` maps names here to names in the parent. Without it, all blobs are shared."""
        super().__init__(parent.root)
        self._family = _Family(parent, links)
        self.own = self._family.own
        self.updating = parent.updating
        self.blobs = _Blobs(self._family)
        self.shared = cast(set[str], _Shared(self._family))

    def link(self, links: dict[str, str]) -> None:
        """Add links. A name that has a link or a blob here keeps it."""
        if self._family.links is not None:
            self._family.links.update(links | self._family.links)

    def keep_linked_values(self) -> None:
        """Make the linked blobs the child's own, so that the parent's later writes miss them."""
        for name in self._family.links or ():
            if self.blobs.get(name) is not None:
                self.shared.add(name)  # both sides now hold one array
                self.own.blobs[name] = self.read(name)
                self.own.shared.add(name)


class Scope(list[ChildStore]):
    """The workspaces that runs of a Do have left, with the latest last."""


def _under_other_name(blob: Blob, name: str) -> Blob:
    """A deferred blob is computed by name, so it must remember the name that it had."""
    return Deferred(lambda _: blob.compute(name)) if type(blob) is Deferred else blob


class _Blobs(MutableMapping[str, Blob]):
    def __init__(self, family: _Family) -> None:
        self._family = family

    def __getitem__(self, name: str) -> Blob:
        store, there = self._family.locate(name)
        return _under_other_name(store.blobs[there], there)

    def __setitem__(self, name: str, blob: Blob) -> None:
        store, there = self._family.locate(name)
        store.blobs[there] = _under_other_name(blob, name)

    def __delitem__(self, name: str) -> None:
        store, there = self._family.locate(name)
        del store.blobs[there]

    def __iter__(self) -> Iterator[str]:
        family = self._family
        inherited = list(family.parent.blobs if family.links is None else family.links)
        return iter(
            [name for name in dict.fromkeys([*family.own.blobs, *inherited]) if name in self]
        )

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Shared(MutableSet[str]):
    """`Store.shared`, kept for each blob by the store that holds it."""

    def __init__(self, family: _Family) -> None:
        self._family = family

    @classmethod
    def _from_iterable(cls, names: Iterable[str]) -> set[str]:  # type: ignore[override]
        return set(names)

    def __contains__(self, name: object) -> bool:
        store, there = self._family.locate(str(name))
        return there in store.shared

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, _Blobs(self._family))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def add(self, name: str) -> None:
        store, there = self._family.locate(name)
        store.shared.add(there)

    def discard(self, name: str) -> None:
        store, there = self._family.locate(name)
        store.shared.discard(there)

    def update(self, *groups: Iterable[str]) -> None:
        for group in groups:
            for name in group:
                self.add(name)
