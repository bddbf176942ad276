"""Records, which are schemas with blobs, and the records that are a net's inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from c2conv.compat import require
from c2conv.compat.building.fields import FIELD_SEPARATOR, Field, List, Scalar, Struct
from c2conv.compat.building.operators import BlobReference
from c2conv.compat.python.scope import NameScope


def from_blob_list(schema: Field, values: Any, throw_on_type_mismatch: bool = False) -> Any:
    """Return a copy of `schema` whose columns hold `values`, which are blobs or arrays."""
    require(isinstance(schema, Field), f"expected a schema, not {type(schema).__name__}")
    record = schema.clone_schema()
    scalars = record.all_scalars()
    values = [values] if isinstance(values, BlobReference) else list(values)
    require(len(scalars) == len(values), f"expected {len(scalars)} values, not {len(values)}")
    for scalar, value in zip(scalars, values):
        scalar.set_value(value, throw_on_type_mismatch)
    return record


def from_column_list(
    col_names: Sequence[str],
    col_types: Sequence[Any] | None = None,
    col_blobs: Sequence[Any] | None = None,
    col_metadata: Sequence[Any] | None = None,
) -> Any:
    """Rebuild a schema from the names of its columns, which may come in any order."""
    facts = [
        [None] * len(col_names) if f is None else f for f in (col_types, col_blobs, col_metadata)
    ]
    require(all(len(f) == len(col_names) for f in facts), "the lists differ in their lengths")
    tree: dict[str, Any] = {}
    for name, *column in zip(col_names, *facts):
        *path, leaf = name.split(FIELD_SEPARATOR)
        branch = tree
        for part in path:
            branch = branch.setdefault(part, {})
        branch[leaf] = Scalar(*column)
    return _field_of(tree)


def _field_of(tree: Mapping[str, Any] | Scalar) -> Field:
    if isinstance(tree, Scalar):
        return tree
    children = {name: _field_of(branch) for name, branch in tree.items()}
    if children.keys() == {"lengths", "values"}:
        return List(children["values"], children["lengths"])
    if children.keys() == {"lengths", "keys", "values"}:
        pair = Struct(("keys", children["keys"]), ("values", children["values"]))
        return List(pair, children["lengths"])
    return Struct(*children.items())


def NewRecord(net: Any, schema: Field) -> Any:
    """Return a record of new blobs of `net`, which are named after the columns."""
    require(isinstance(schema, Field), f"expected a schema, not {type(schema).__name__}")
    names = (name or "unnamed_scalar" for name in schema.field_names())
    return from_blob_list(schema, map(net.NextScopedBlob, names))


def _record_under(prefix: str, names: Iterable[str]) -> Any:
    blobs = [name for name in names if name.startswith(prefix)]
    columns = [name.removeprefix(prefix) for name in blobs]
    return from_column_list(columns, col_blobs=list(map(BlobReference, blobs)))


def _check_unchanged(old: Field | None, new: Field, side: str) -> None:
    is_same = old is None or (new.has_blobs() and {*new.field_blobs()} == {*old.field_blobs()})
    require(is_same, f"the net has another {side} record already")


class NetRecords:
    """The methods of Net that describe its external inputs and outputs as records."""

    _input_record: Any = None
    _output_record: Any = None

    def input_record(self) -> Any:
        return self._input_record

    def output_record(self) -> Any:
        return self._output_record

    def set_input_record(self: Any, input_record: Field) -> Any:
        """A schema without blobs gets new ones, under the net's name."""
        _check_unchanged(self._input_record, input_record, "input")
        if not input_record.has_blobs():
            with NameScope(self.Name()):
                input_record = NewRecord(self, input_record)
        for blob in input_record.field_blobs():
            if not self.is_external_input(blob):
                self.AddExternalInput(blob)
        self._input_record = input_record
        return input_record

    def set_output_record(self: Any, record: Field) -> None:
        _check_unchanged(self._output_record, record, "output")
        listed = set(self.external_outputs)
        self.AddExternalOutputs(
            *(b for b in dict.fromkeys(record.field_blobs()) if b not in listed)
        )
        self._output_record = record

    def AppendOutputRecordField(self: Any, field_name: str, record: Field) -> None:
        require(self._output_record is not None, "the net has no output record to append to")
        self.AddExternalOutputs(*record.field_blobs())
        self._output_record += Struct((field_name, record))

    def recover_input_record_by_prefix(self: Any, prefix: str) -> None:
        """Take the names of the external inputs that start with `prefix` for names of columns."""
        if record := _record_under(prefix, map(str, self.external_inputs)):
            self.set_input_record(record)

    def recover_output_record_by_prefix(self: Any, prefix: str) -> None:
        if record := _record_under(prefix, map(str, self.external_outputs)):
            self.set_output_record(record)

    def _with_records_of(self: Any, source: NetRecords, names: Mapping[str, str]) -> Any:
        """Give a clone the records of its source, with the blobs renamed as in the clone."""

        def renamed(record: Field | None) -> Field | None:
            if record is None:
                return None
            blobs = (BlobReference(names.get(str(b), b), self) for b in record.field_blobs())
            return from_blob_list(record, blobs)

        self._input_record = renamed(source._input_record)
        self._output_record = renamed(source._output_record)
        return self
