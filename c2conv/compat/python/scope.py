"""The name prefix and the device that new operators get. Each thread has its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from c2conv.compat import missing_from
from c2conv.netdef.schema import DeviceOption

T = TypeVar("T")

_NAMESCOPE_SEPARATOR = "/"
_prefix: ContextVar[str] = ContextVar("prefix", default="")
_device: ContextVar[DeviceOption | None] = ContextVar("device", default=None)

__getattr__ = missing_from(__name__)


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give a variable a value until the block ends."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def CurrentNameScope() -> str:
    return _prefix.get()


def CurrentDeviceScope() -> DeviceOption | None:
    return _device.get()


@contextmanager
def NameScope(prefix: str, reset: bool = False) -> Iterator[None]:
    outer = "" if reset else CurrentNameScope()
    with holding(_prefix, outer + (prefix and prefix + _NAMESCOPE_SEPARATOR)):
        yield


@contextmanager
def DeviceScope(scope: DeviceOption | None, node_name: str | None = None) -> Iterator[None]:
    device, outer = DeviceOption(), CurrentDeviceScope() or DeviceOption()
    if scope:  # scripts also pass 0
        device.CopyFrom(scope)
    if name := node_name or device.node_name or outer.node_name:
        device.node_name = name
    if outer.extra_info:
        device.extra_info[:] = sorted({*device.extra_info, *outer.extra_info})
    with holding(_device, device):
        yield


def EmptyNameScope() -> AbstractContextManager[None]:
    return NameScope("", reset=True)


def EmptyDeviceScope() -> AbstractContextManager[None]:
    return holding(_device, None)
