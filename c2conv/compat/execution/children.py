"""Child workspaces, which share some blobs with their parent and keep the others to themselves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping, MutableSet
from typing import cast

from c2conv.compat.execution.state import Deferred, Store
from c2conv.netdef.blobs import Blob


class ChildStore(Store):
    def __init__(self, parent: Store, links: dict[str, str] | None = None) -> None:
        """`links` maps names here to names in the parent. Without it, all blobs are shared."""
        super().__init__(parent.root)
        self.parent, self.links, self.own = parent, links, Store()
        self.updating = parent.updating
        self.blobs = _Blobs(self)
        self.shared = cast(set[str], _Shared(self))

    def locate(self, name: str) -> tuple[Store, str]:
        """Return the store that holds a blob, or would hold it, and the blob's name there."""
        if name not in self.own.blobs:
            if self.links is None and name in self.parent.blobs:
                return self.parent, name
            if self.links is not None and name in self.links:
                return self.parent, self.links[name]
        return self.own, name

    def keep_linked_values(self) -> None:
        """Make the linked blobs the child's own, so that the parent's later writes miss them."""
        for name in list(self.links or ()):
            if self.blobs.get(name) is not None:
                self.shared.add(name)  # both sides now hold one array
                self.own.blobs[name] = self.read(name)
                self.own.shared.add(name)


def _under_other_name(blob: Blob, name: str) -> Blob:
    """A deferred blob is computed by name, so it must remember the name that it had."""
    return Deferred(lambda _: blob.compute(name)) if type(blob) is Deferred else blob


class _Blobs(MutableMapping[str, Blob]):
    def __init__(self, child: ChildStore) -> None:
        self._child = child

    def __getitem__(self, name: str) -> Blob:
        store, there = self._child.locate(name)
        return _under_other_name(store.blobs[there], there)

    def __setitem__(self, name: str, blob: Blob) -> None:
        store, there = self._child.locate(name)
        store.blobs[there] = _under_other_name(blob, name)

    def __delitem__(self, name: str) -> None:
        store, there = self._child.locate(name)
        del store.blobs[there]

    def __iter__(self) -> Iterator[str]:
        child = self._child
        inherited = list(child.parent.blobs if child.links is None else child.links)
        return iter(
            [name for name in dict.fromkeys([*child.own.blobs, *inherited]) if name in self]
        )

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Shared(MutableSet[str]):
    """`Store.shared`, kept for each blob by the store that holds it."""

    def __init__(self, child: ChildStore) -> None:
        self._child = child

    @classmethod
    def _from_iterable(cls, names: Iterable[str]) -> set[str]:  # type: ignore[override]
        return set(names)

    def __contains__(self, name: object) -> bool:
        store, there = self._child.locate(str(name))
        return there in store.shared

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._child.blobs)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def add(self, name: str) -> None:
        store, there = self._child.locate(name)
        store.shared.add(there)

    def discard(self, name: str) -> None:
        store, there = self._child.locate(name)
        store.shared.discard(there)

    def update(self, *groups: Iterable[str]) -> None:
        for group in groups:
            for name in group:
                self.add(name)
