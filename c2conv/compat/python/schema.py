"""Schemas, which describe nested records that are stored as one tensor for each column."""

from __future__ import annotations

from typing import Any

import numpy as np

from c2conv.compat import missing_from, require
from c2conv.compat.building.fields import (
    FIELD_SEPARATOR,
    FeatureSpec,
    Field,
    List,
    ListWithEvicted,
    Metadata,
    Scalar,
    Struct,
    as_field,
)
from c2conv.compat.building.operators import BlobReference
from c2conv.compat.building.records import NewRecord, from_blob_list, from_column_list
from c2conv.compat.execution.workspaces import Workspace
from c2conv.netdef.blobs import DATA_TYPES, FLOAT32, STRING, DType

__all__ = [
    "FIELD_SEPARATOR",
    "BlobReference",
    "ConstRecord",
    "FeatureSpec",
    "FeedRecord",
    "FetchRecord",
    "Field",
    "InitEmptyRecord",
    "List",
    "ListWithEvicted",
    "Map",
    "MapWithEvicted",
    "Metadata",
    "NamedTuple",
    "NewRecord",
    "RawTuple",
    "Scalar",
    "Struct",
    "Tuple",
    "as_record",
    "attach_metadata_to_scalars",
    "data_type_for_dtype",
    "dtype_for_core_type",
    "equal_schemas",
    "from_blob_list",
    "from_column_list",
    "from_dtype",
    "is_schema_subset",
    "schema_check",
]

__getattr__ = missing_from(__name__)


def Map(
    keys: Any,
    values: Any,
    keys_name: str = "keys",
    values_name: str = "values",
    lengths_blob: Any = None,
) -> List:
    return List(Struct((keys_name, keys), (values_name, values)), lengths_blob)


def MapWithEvicted(
    keys: Any,
    values: Any,
    keys_name: str = "keys",
    values_name: str = "values",
    lengths_blob: Any = None,
    evicted_values: Any = None,
) -> ListWithEvicted:
    pair = Struct((keys_name, keys), (values_name, values))
    return ListWithEvicted(pair, lengths_blob, evicted_values)


def NamedTuple(name_prefix: str, *fields: Any) -> Struct:
    return Struct(*((f"{name_prefix}_{index}", field) for index, field in enumerate(fields)))


def Tuple(*fields: Any) -> Struct:
    return NamedTuple("field", *fields)


def RawTuple(num_fields: int, name_prefix: str = "field") -> Struct:
    """Return a tuple of columns without types."""
    return NamedTuple(name_prefix, *[Scalar()] * num_fields)


def from_dtype(dtype: Any, _outer_shape: tuple[int, ...] = ()) -> Field:
    """Return the schema of a NumPy dtype. A structured one gives a Struct."""
    base, shape = np.dtype(dtype).base, (*_outer_shape, *np.dtype(dtype).shape)
    if base.names:
        return Struct(*((name, from_dtype(base[name], shape)) for name in base.names))
    return Scalar(np.dtype((base, shape)) if shape else base)


def as_record(value: Any) -> Field:
    """Make a Struct of a dict, a Tuple of a list, and a Scalar of a blob."""
    if isinstance(value, dict):
        return Struct(*((name, as_record(each)) for name, each in value.items()))
    if isinstance(value, list | tuple):
        return Tuple(*map(as_record, value))
    return value if isinstance(value, Field) else as_field(value)


def _blob_names(record: Field) -> list[str]:
    blobs = record.field_blobs()
    require(all(isinstance(b, BlobReference) for b in blobs), "the record holds data, not blobs")
    return list(map(str, blobs))


def FetchRecord(blob_record: Field, ws: Any = None, throw_on_type_mismatch: bool = False) -> Any:
    arrays = map((ws or Workspace.current).fetch_blob, _blob_names(blob_record))
    return from_blob_list(blob_record, arrays, throw_on_type_mismatch)


def FeedRecord(blob_record: Field, arrays: Any, ws: Any = None) -> None:
    names = _blob_names(blob_record)
    arrays = arrays.field_blobs() if isinstance(arrays, Field) else arrays
    require(len(arrays) == len(names), f"expected {len(names)} arrays, not {len(arrays)}")
    for name, array in zip(names, arrays):
        (ws or Workspace.current).feed_blob(name, array)


def ConstRecord(net: Any, array_record: Field) -> Any:
    """Return a record of new blobs, which `net` fills with the arrays of `array_record`."""
    record = NewRecord(net, array_record)
    for array, blob in zip(array_record.field_blobs(), record.field_blobs()):
        net.Const(array, blob)
    return record


def InitEmptyRecord(net: Any, schema_or_record: Field, enforce_types: bool = False) -> Any:
    """Make `net` fill a record's blobs with no rows. A column without a type becomes float32."""
    record = schema_or_record if schema_or_record.has_blobs() else NewRecord(net, schema_or_record)
    for dtype, blob in zip(record.field_types(), record.field_blobs()):
        known = dtype if enforce_types or _element_type(dtype) in DATA_TYPES else FLOAT32
        net.ConstantFill([], blob, shape=[0, *known.shape], dtype=data_type_for_dtype(known))
    return record


def _element_type(dtype: DType) -> DType:
    return STRING if dtype.base.kind in "SU" else dtype.base


def data_type_for_dtype(dtype: DType) -> int:
    if (element := _element_type(np.dtype(dtype))) not in DATA_TYPES:
        raise TypeError(f"Caffe2 has no element type for {element}")
    return DATA_TYPES[element]


def dtype_for_core_type(core_type: int) -> type:
    for dtype, code in DATA_TYPES.items():
        if code == core_type:
            return str if dtype == STRING else dtype.type
    raise TypeError(f"{core_type} is not one of Caffe2's element types")


def is_schema_subset(schema: Field, original_schema: Field) -> bool:
    return set(schema.field_names()) <= set(original_schema.field_names())


def equal_schemas(
    schema: Field,
    original_schema: Field,
    check_field_names: bool = True,
    check_field_types: bool = True,
    check_field_metas: bool = False,
) -> bool:
    checks = {
        Field.field_names: check_field_names,
        Field.field_types: check_field_types,
        Field.field_metadata: check_field_metas,
    }
    return all(fact(schema) == fact(original_schema) for fact, is_on in checks.items() if is_on)


def schema_check(schema: Any, previous: Field | None = None) -> Field:
    """Return `schema` as a record, after checking that its columns are those of `previous`."""
    record = as_record(schema)
    require(previous is None or equal_schemas(record, previous), "the two schemas differ")
    return record


def attach_metadata_to_scalars(field: Field, metadata: Metadata) -> None:
    for scalar in field.all_scalars():
        scalar.set_metadata(metadata)
