"""Blob references, and single operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from c2conv.compat.execution import host_operators, immediate
from c2conv.compat.execution.control_flow import CONTROL_TYPES
from c2conv.compat.execution.workspaces import Workspace
from c2conv.compat.python import scope, utils
from c2conv.netdef.schema import Argument, DeviceOption, OperatorDef
from c2conv.runtime.registry import KERNELS

_Net: TypeAlias = Any  # the class in nets.py, which imports this file


def operator_types() -> set[str]:
    return {op_type for op_type, _ in KERNELS.all()}.union(host_operators.HOST_TYPES, CONTROL_TYPES)


_cached_types = cache(operator_types)


def IsOperator(op_type: str) -> bool:
    if op_type not in _cached_types() and op_type[:1].isupper():
        _cached_types.cache_clear()  # a script may have registered a kernel since
    return op_type in _cached_types()


def IsOperatorWithEngine(op_type: str, engine: str) -> bool:
    return IsOperator(op_type) if engine in ("", "DEFAULT") else (op_type, engine) in KERNELS.all()


def require_operator(op_type: str) -> None:
    if not IsOperator(op_type):
        raise AttributeError(
            f"{op_type} is not a registered operator, nor a method that c2conv.compat offers. "
            "`c2conv ops` lists the operators, and @c2conv.kernel adds one"
        )


class BlobReference:
    """A blob's full name. Unlike a string, it gets no prefix from the name scope."""

    def __init__(self, name: object, net: _Net = None) -> None:
        self._name = name.decode() if isinstance(name, bytes) else str(name)
        self._from_net = net

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f'BlobReference("{self._name}")'

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | bytes | BlobReference) and self._name == str(
            BlobReference(other)
        )

    def __add__(self, other: str) -> BlobReference:
        return BlobReference(self._name + other, self._from_net)

    def __radd__(self, other: str) -> BlobReference:
        return BlobReference(other + self._name, self._from_net)

    def Net(self) -> _Net:
        return self._from_net

    def GetNameScope(self) -> str:
        return self._name[: self._name.rfind("/") + 1]

    def GetUnscopedName(self) -> str:
        return self._name.rpartition("/")[2]

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        """`blob.Relu(more_inputs, outputs)` adds an operator that reads this blob first."""
        require_operator(op_type)
        if self._from_net is None:
            raise AttributeError(f"{self!r} comes from no net, so call net.{op_type} instead")
        add = getattr(self._from_net, op_type)
        return lambda inputs=(), *args, **kwargs: add([self, *as_list(inputs)], *args, **kwargs)


class GradientSlice(NamedTuple):
    """The gradient of some rows of a table."""

    indices: Any
    values: Any


def ScopedName(name: object) -> str:
    return scope.CurrentNameScope() + str(BlobReference(name))


def ScopedBlobReference(name: object, net: _Net = None) -> BlobReference:
    return BlobReference(ScopedName(name), net)


def as_list(blobs: Any) -> list[Any]:
    if blobs is None:
        return []
    return [blobs] if isinstance(blobs, str | bytes | BlobReference) else list(blobs)


output_to_list = as_list


def full_names(blobs: Any) -> list[str]:
    for blob in (listed := as_list(blobs)):
        if not isinstance(blob, str | bytes | BlobReference):
            raise TypeError(f"a blob is a string or a BlobReference, not {type(blob).__name__}")
    return [str(blob) if isinstance(blob, BlobReference) else ScopedName(blob) for blob in listed]


def CreateOperator(
    operator_type: str,
    inputs: Any,
    outputs: Any,
    name: str = "",
    control_input: Any = None,
    device_option: DeviceOption | None = None,
    arg: Iterable[Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> OperatorDef:
    op = OperatorDef(
        type=operator_type,
        name=name,
        input=full_names(inputs),
        output=full_names(outputs),
        control_input=full_names(control_input),
        device_option=device_option or scope.CurrentDeviceScope(),
        arg=arg,
        engine=engine,
        debug_info=debug_info,
    )
    if "random_seed" in kwargs:
        op.device_option.random_seed = kwargs.pop("random_seed")
    op.arg.extend(
        utils.MakeArgument(key, value) for key, value in kwargs.items() if value is not None
    )
    if immediate.IsImmediate():
        immediate.RunOperatorImmediate(op)
    return op


def python_token(f: Any, grad_f: Any, pass_workspace: bool, python_func_type: Any = None) -> str:
    """Register a Python operator's functions. Each may also be `(builder, args, kwargs)`."""
    if python_func_type is not None:
        wrapper = python_func_type(f)
        f, grad_f = wrapper.forward, wrapper.backward
    functions = host_operators.PythonFunctions(
        f, grad_f, lambda store: (Workspace(store=store),) if pass_workspace else ()
    )
    return host_operators.register(functions)


def CreatePythonOperator(
    f: Any,
    inputs: Any,
    outputs: Any,
    grad_f: Any = None,
    pass_workspace: bool = False,
    python_func_type: Any = None,
    **kwargs: Any,
) -> OperatorDef:
    token = python_token(f, grad_f, pass_workspace, python_func_type)
    return CreateOperator("Python", inputs, outputs, token=token, **kwargs)
