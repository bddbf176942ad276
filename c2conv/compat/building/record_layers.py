"""The stock layers of a LayerModelHelper. The shapes in a record leave out the batch dimension."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from c2conv.compat.python import core, schema, workspace
from c2conv.compat.python.layers.layers import LAYER_TYPES, ModelLayer
from c2conv.compat.python.layers.tags import Tags
from c2conv.netdef.blobs import dtype_of


def _refuse_options(layer: ModelLayer) -> None:
    if layer.kwargs:
        raise NotImplementedError(f"c2conv.compat does not offer the options {list(layer.kwargs)}")


class Functional(ModelLayer):
    """A layer without parameters, whose operators `function(net, inputs, outputs)` adds."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_names_or_num: Any,
        function: Callable[..., object],
        name: str = "functional",
        output_dtypes: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, schema.as_record(input_record), **kwargs)
        self._function, wanted = function, output_names_or_num
        if isinstance(wanted, schema.Field):
            self.output_schema = wanted.clone(keep_blobs=True)
            return
        names = (
            [f"field_{n}" for n in range(wanted)]
            if isinstance(wanted, int)
            else core.output_to_list(wanted)
        )
        scalars = [schema.Scalar(np.void, self.get_next_blob_reference(each)) for each in names]
        is_single = len(names) == 1 and not isinstance(wanted, list)
        self.output_schema = scalars[0] if is_single else schema.Struct(*zip(names, scalars))
        dtypes = self._inferred_dtypes() if output_dtypes is None else output_dtypes
        dtypes = dtypes if isinstance(dtypes, list) else [dtypes] * len(names)
        for scalar, dtype in zip(self.output_schema.all_scalars(), dtypes, strict=True):
            scalar.set_type(dtype)

    def _inferred_dtypes(self) -> list[Any]:
        """Infer the outputs for an empty batch. What cannot be inferred has the type void."""
        net = core.Net("inference")
        if np.dtype(np.void) not in [dtype.base for dtype in self.input_record.field_types()]:
            schema.InitEmptyRecord(net, self.input_record, enforce_types=True)
            self.add_ops(net)
        shapes, types = workspace.InferShapesAndTypes([net], {})
        return [
            (dtype_of(types[blob]), tuple(shapes[blob][1:]))
            if blob in shapes and not any(shapes[blob][:1])
            else np.void
            for blob in map(str, self.output_schema.field_blobs())
        ]

    def add_ops(self, net: core.Net) -> None:
        self._function(net, self.input_record, self.output_schema, **self.kwargs)


class FC(ModelLayer):
    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        weight_init: Any = None,
        bias_init: Any = None,
        weight_optim: Any = None,
        bias_optim: Any = None,
        name: str = "fc",
        weight_reg: Any = None,
        bias_reg: Any = None,
        axis: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        _refuse_options(self)
        if not 1 <= axis <= len(shape := input_record.field_type().shape):
            raise AssertionError(f"FC needs an input whose type has {axis} or more dimensions")
        self.axis, depth = axis, math.prod(shape[axis - 1 :])
        fill = "UniformFill", {"min": -(depth**-0.5), "max": depth**-0.5}
        self.w = self.create_param(
            "w", [output_dims, depth], weight_init or fill, weight_optim, weight_reg
        )
        self.b = self.create_param("b", [output_dims], bias_init or fill, bias_optim, bias_reg)
        dtype = np.float32, (*shape[: axis - 1], output_dims)
        self.output_schema = schema.Scalar(dtype, self.get_next_blob_reference("output"))

    def add_ops(self, net: core.Net) -> None:
        net.FC([self.input_record(), self.w, self.b], self.output_schema(), axis=self.axis)


class Concat(ModelLayer):
    def __init__(
        self,
        model: Any,
        input_record: Any,
        axis: int = 1,
        add_axis: int = 0,
        name: str = "concat",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        _refuse_options(self)
        self.axis, self.add_axis = axis, add_axis
        types = input_record.field_types()
        empty_batches = [np.empty((0, *dtype.shape), dtype.base) for dtype in types]
        joined = np.stack(empty_batches, axis) if add_axis else np.concatenate(empty_batches, axis)
        dtype = joined.dtype, joined.shape[1:]
        self.output_schema = schema.Scalar(dtype, self.get_next_blob_reference("output"))

    def add_ops(self, net: core.Net) -> None:
        outputs = [self.output_schema(), self.output_schema() + "_concat_dims"]
        net.Concat(self.input_record.field_blobs(), outputs, axis=self.axis, add_axis=self.add_axis)


class Dropout(ModelLayer):
    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "dropout",
        ratio: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        _refuse_options(self)
        self.ratio = float(ratio)
        self.output_schema = schema.from_blob_list(
            input_record, self.get_next_blob_reference("output")
        )

    def add_ops(self, net: core.Net, is_test: bool = True) -> None:
        outputs = [self.output_schema(), net.NextScopedBlob("d_mask")]
        net.Dropout(self.input_record(), outputs, ratio=self.ratio, is_test=is_test)

    def add_train_ops(self, net: core.Net) -> None:
        self.add_ops(net, is_test=False)


class BatchMSELoss(ModelLayer):
    """Half the mean squared error of a record with `label`, `prediction` and maybe `weight`."""

    def __init__(
        self, model: Any, input_record: Any, name: str = "batch_mse_loss", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        _refuse_options(self)
        self.tags.add(Tags.EXCLUDE_FROM_PREDICTION)
        self.output_schema = schema.Scalar(np.float32, self.get_next_blob_reference("output"))

    def add_ops(self, net: core.Net) -> None:
        def constant(field: Any) -> core.BlobReference:
            return net.StopGradient(net.Cast(field(), to=core.DataType.FLOAT))

        record = self.input_record
        labels = net.ExpandDims(constant(record.label), dims=[1])
        errors = net.SquaredL2Distance([labels, record.prediction()])
        if "weight" in record:
            errors = net.Mul([errors, constant(record.weight)])
        net.AveragedLoss(errors, self.output_schema())


LAYER_TYPES.update(
    {kind.__name__: kind for kind in (BatchMSELoss, Concat, Dropout, FC, Functional)}
)
