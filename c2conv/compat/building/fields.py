"""The fields of a schema: trees whose leaves are the columns of a table of records.

A column's name is the path to its leaf, joined by colons. A schema whose leaves hold blob
references or arrays is called a record.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from c2conv.compat import require
from c2conv.compat.building.operators import BlobReference
from c2conv.netdef.blobs import DType

FIELD_SEPARATOR = ":"
VOID = np.dtype(np.void)


class FeatureSpec(NamedTuple):
    feature_type: Any = None
    feature_names: Any = None
    feature_ids: Any = None
    feature_is_request_only: Any = None
    desired_hash_size: Any = None
    feature_to_index: Any = None


class Metadata(NamedTuple):
    """What is known about a column's values. `categorical_limit` is one above the largest id."""

    categorical_limit: int | None = None
    expected_value: Any = None
    feature_specs: FeatureSpec | None = None


class Field:
    """A node of the tree. It owns its children, so constructors copy the fields that they get."""

    def __init__(self, children: Mapping[str, Field] | Iterable[Field]) -> None:
        if not isinstance(children, Mapping):
            children = {str(index): child for index, child in enumerate(children)}
        self._children: dict[str, Field] = dict(children)
        self._parent: tuple[Field | None, int] = (None, 0)
        widths = (len(child.all_scalars()) for child in self._children.values())
        self._field_offsets = list(accumulate(widths, initial=0))
        for index, child in enumerate(self._children.values()):
            child._parent = (self, index)

    def _columns(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Scalar]]:
        for name, child in self._children.items():
            yield from child._columns((*path, name))

    def all_scalars(self) -> list[Scalar]:
        return [scalar for _, scalar in self._columns()]

    def field_names(self) -> list[str]:
        return [FIELD_SEPARATOR.join(path) for path, _ in self._columns()]

    def field_types(self) -> list[DType]:
        return [scalar.dtype for scalar in self.all_scalars()]

    def field_metadata(self) -> list[Metadata | None]:
        return [scalar.metadata for scalar in self.all_scalars()]

    def field_blobs(self) -> list[Any]:
        return [scalar() for scalar in self.all_scalars()]

    def has_blobs(self) -> bool:
        return all(scalar._blob is not None for scalar in self.all_scalars())

    def clone(self, keep_blobs: bool = True) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        Field.__init__(twin, {name: c.clone(keep_blobs) for name, c in self._children.items()})
        return twin

    def clone_schema(self) -> Self:
        return self.clone(keep_blobs=False)

    def _first_column(self) -> int:
        parent, index = self._parent
        return 0 if parent is None else parent._first_column() + parent._field_offsets[index]

    def slice(self) -> Any:
        """Return the place of this field's columns among those of the whole schema."""
        first = self._first_column()
        return slice(first, first + len(self.all_scalars()))

    def _find(self, name: str) -> Field | None:
        found: Field | None = self
        for part in name.split(FIELD_SEPARATOR):
            found = None if found is None else found._children.get(part)
        return found

    def _at(self, name: str) -> Any:
        if (found := self._find(name)) is None:
            raise KeyError(f"there is no field {name!r} among {self.field_names()}")
        return found

    def __eq__(self, other: object) -> bool:
        """Schemas are equal if their columns are. The blobs do not count."""
        facts = (Field.field_names, Field.field_types, Field.field_metadata)
        return isinstance(other, Field) and all(fact(self) == fact(other) for fact in facts)

    def __repr__(self) -> str:
        lines = "".join(f"{name}={child!r},\n" for name, child in self._children.items())
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')})"


class Scalar(Field):
    """One column. `dtype` may be `(type, shape)`, for a tensor in each row."""

    dtype: DType

    def __init__(
        self, dtype: Any = None, blob: Any = None, metadata: Metadata | None = None
    ) -> None:
        super().__init__({})
        self.metadata: Metadata | None = None
        self.set(dtype, blob, metadata)

    def _columns(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Scalar]]:
        yield path, self

    def clone(self, keep_blobs: bool = True) -> Self:
        twin = super().clone()
        if not keep_blobs:
            twin.set(self._declared)
        return twin

    def get(self) -> Any:
        require(self._blob is not None, "this field has no blob. Use NewRecord or from_blob_list")
        return self._blob

    __call__ = get

    def id(self) -> int:
        return self._first_column()

    def field_type(self) -> DType:
        return self.dtype

    def set(
        self,
        dtype: Any = None,
        blob: Any = None,
        metadata: Metadata | None = None,
        unsafe: bool = False,
    ) -> None:
        """Replace the type and the blob. Caffe2 logs a warning unless `unsafe` is set."""
        if isinstance(blob, str | bytes):
            raise ValueError(f"{blob!r} may be a name or data. Give a BlobReference or an array")
        self.set_type(dtype)
        if blob is not None and not isinstance(blob, BlobReference):
            blob = self._as_rows(blob)
            if blob.ndim > 1 and self.dtype.base != VOID:
                self.dtype = np.dtype((self.dtype.base, blob.shape[1:]))
        self._blob = blob
        if metadata is not None:
            self.set_metadata(metadata)

    def _as_rows(self, data: Any) -> Any:
        """Convert data to the column's type. An array keeps its shape."""
        is_array = isinstance(data, np.ndarray)
        if self.dtype == VOID:
            require(is_array, f"a field without a type takes an array, not {type(data).__name__}")
            return data
        rows = np.array(data, self.dtype.base)
        if is_array:
            return rows
        return np.atleast_1d(rows) if rows.size else rows.reshape(0, *self.dtype.shape)

    def set_value(
        self, blob: Any, throw_on_type_mismatch: bool = False, unsafe: bool = False
    ) -> None:
        if throw_on_type_mismatch and (base := self.dtype.base) != VOID:
            found = getattr(blob, "dtype", type(blob).__name__)
            require(isinstance(blob, np.ndarray) and found == base, f"expected {base}, not {found}")
        self.set(self._declared, blob)

    def set_type(self, dtype: Any) -> None:
        if isinstance(dtype, tuple) and dtype[0] == np.void:
            raise TypeError("a field with a shape needs an element type, and this one is void")
        self._declared = dtype
        self.dtype = VOID if dtype is None else np.dtype(_with_tuple_shape(dtype))
        require(not self.dtype.fields, "a Scalar cannot have a structured dtype. Use from_dtype")
        if self.metadata is not None:
            self.set_metadata(self.metadata)

    def set_metadata(self, value: Metadata) -> None:
        require(isinstance(value, Metadata), f"expected a Metadata, not {type(value).__name__}")
        is_valid = value.categorical_limit is None or self.dtype.kind in "iu"
        require(is_valid, f"categorical_limit is for integers, and the field is {self.dtype}")
        self.metadata = value

    def __repr__(self) -> str:
        return f"Scalar({self.dtype!r}, {self._blob!r}, {self.metadata!r})"


def _with_tuple_shape(dtype: Any) -> Any:
    """Spell `(type, 1)` as `(type, (1,))`, since NumPy 1 takes the first for a scalar."""
    return (dtype[0], (1,)) if isinstance(dtype, tuple) and dtype[1] == 1 else dtype


def as_field(thing: Any) -> Field:
    """Return a copy of a field, or else a Scalar with the given type or blob."""
    if isinstance(thing, Field):
        return thing.clone()
    return Scalar(thing) if isinstance(thing, type | np.dtype) else Scalar(blob=thing)


def _column(given: Any, dtype: type) -> Field:
    if not isinstance(given, Field):
        return Scalar(dtype, given)
    require(isinstance(given, Scalar), f"expected a Scalar, not a {type(given).__name__}")
    return given.clone()


class List(Field):
    """A list in each row: the column `lengths`, and the items of all rows under `values`."""

    def __init__(self, values: Any, lengths_blob: Any = None) -> None:
        super().__init__({"lengths": _column(lengths_blob, np.int32), "values": as_field(values)})

    def __getitem__(self, name: str) -> Any:
        return self._at(name)

    def __getattr__(self, name: str) -> Any:
        """A list of structs has the attributes of its struct. Others have `items` and `value`."""
        children = vars(self).get("_children", {})  # unpickling asks before there are any
        items = children.get("values")
        if name != "values" and name in children:
            return children[name]
        if isinstance(items, Struct) and not name.startswith("_"):
            return getattr(items, name)
        if name in ("_items", "items", "value"):
            return items
        raise AttributeError(f"the list has no field {name!r}")


class ListWithEvicted(List):
    """A list with one more column, for the ids that a hash table has dropped."""

    def __init__(self, values: Any, lengths_blob: Any = None, evicted_values: Any = None) -> None:
        plain = List(values, lengths_blob)._children
        Field.__init__(self, {**plain, "_evicted_values": _column(evicted_values, np.int64)})


class Struct(Field):
    """Named fields, in order. The name `a:b` puts the field `b` into the struct `a`."""

    def __init__(self, *fields: tuple[str, Any]) -> None:
        children: dict[str, Field] = {}
        for path, given in fields:
            require(path and path != "lengths", f"a struct's field cannot be named {path!r}")
            name, _, rest = path.partition(FIELD_SEPARATOR)
            field = Struct((rest, given)) if rest else as_field(given)
            if (earlier := children.get(name)) is not None:
                if not (isinstance(earlier, Struct) and isinstance(field, Struct)):
                    raise ValueError(f"the struct has two fields named {name!r}")
                field = earlier + field
            children[name] = field
        super().__init__(children)

    @property
    def fields(self) -> dict[str, Field]:
        return self._children

    def get_children(self) -> list[tuple[str, Field]]:
        return list(self._children.items())

    def get(self, item: str, default_value: Any = None) -> Any:
        return self._children.get(item, default_value)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Field]:
        return iter(self._children.values())

    def __contains__(self, name: str) -> bool:
        return self._find(name) is not None

    def __getitem__(self, key: Any) -> Any:
        """Look a field up by name or by position. Several keys give a struct of those fields."""
        names = list(self._children)
        if isinstance(key, list | tuple):
            return Struct(*((names[k] if isinstance(k, int) else k, self[k]) for k in key))
        return self._at(names[key] if isinstance(key, int) else key)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_children", ()):
            raise AttributeError(f"the struct has no field {name!r}")
        return self._children[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if "_children" in vars(self) and not name.startswith("_"):
            raise TypeError("a Struct cannot be changed. Make another with + or -")
        super().__setattr__(name, value)

    def __add__(self, other: object) -> Struct:
        """Return the fields of both. Structs with the same name are merged."""
        if not isinstance(other, Struct):
            return NotImplemented
        try:
            return Struct(*self.get_children(), *other.get_children())
        except ValueError as error:
            raise TypeError(f"{error}, and only structs can be merged") from None

    def __sub__(self, other: object) -> Struct:
        """Return the fields that `other` lacks. A struct that loses all its fields is dropped."""
        if not isinstance(other, Struct):
            return NotImplemented
        kept = []
        for name, field in self.get_children():
            if (removed := other.get(name)) is None:
                kept.append((name, field))
            elif type(removed) is not type(field):
                raise TypeError(f"the two fields named {name!r} are of different kinds")
            elif isinstance(field, Struct) and (rest := field - removed):
                kept.append((name, rest))
        return Struct(*kept)
