"""NetDefs in protobuf's text format."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator

import numpy as np
from google.protobuf import text_format

from c2conv import limits
from c2conv.errors import warn
from c2conv.netdef.schema import Argument, NetDef
from c2conv.netdef.wire import extend_floats

# A string cannot span lines, so a pattern that holds whole lines never matches inside one.
_FLOAT_LINES = re.compile(r"^(?:[ \t]*+floats: [-+.0-9e]++[ \t]*+\n){32,}+", re.MULTILINE)
_BRACKETS = re.compile(r"""[{}<>]|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|#.*""")
_UNKNOWN_FIELD = re.compile(r'has no field named "([^"]*)"')
_OLD_DEVICE_ID = re.compile(
    r"""("(?:[^"\\\n]++|\\.)*+")|\b(?:cuda|hip)_gpu_id(?=\s*:)""",
)
_MESSAGES_PER_NET = 3  # NetDef > OperatorDef > Argument


def parse_text(text: str) -> NetDef:
    """Parse a text net of any Caffe2 version. Raises text_format.ParseError."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        return _parse_with_floats_apart(text)
    except ValueError:
        return _parse(text)


def _parse_with_floats_apart(text: str) -> NetDef:
    """Let NumPy read long lists of floats. Raises ValueError where that cannot be done."""
    marker = secrets.token_hex(8)
    runs: dict[bytes, str] = {}

    def set_aside(match: re.Match[str]) -> str:
        key = f"{marker}{len(runs)}"
        runs[key.encode()] = match[0]
        return f'strings: "{key}"\n'

    shortened = _FLOAT_LINES.sub(set_aside, text)
    if not runs:
        raise ValueError("no long lists")
    try:
        net = _parse(shortened)
    except text_format.ParseError as error:
        raise ValueError("the error's line number is that of the shortened text") from error
    for argument in _arguments(net):
        if len(argument.strings) == 1 and argument.strings[0] in runs and not argument.floats:
            words = runs.pop(argument.strings.pop()).replace("floats:", "").split()
            extend_floats(argument, np.array(words, np.float64))
    if runs:
        raise ValueError("a list is broken by other lines")
    return net


def _parse(text: str) -> NetDef:
    _check_nesting(text)
    if "_gpu_id" in text:
        text = _OLD_DEVICE_ID.sub(lambda match: match[1] or "device_id", text)
    try:
        return text_format.Parse(text, NetDef())
    except text_format.ParseError as error:
        unknown = _UNKNOWN_FIELD.search(str(error))
        if not unknown or 'type "caffe2.Argument"' in str(error):
            raise  # a dropped value would change what the operator computes
    net = text_format.Parse(text, NetDef(), allow_unknown_field=True)
    if any(op.type for op in net.op):
        warn(f"skipped unknown fields of the text net, first {unknown[1]!r}")
    return net


def _arguments(net: NetDef) -> Iterator[Argument]:
    for argument in (*net.arg, *(a for op in net.op for a in op.arg)):
        yield argument
        for nested in (argument.n, *argument.nets) if argument.HasField("n") else argument.nets:
            yield from _arguments(nested)


def _check_nesting(text: str) -> None:
    """The parser recurses, so depth is checked before it starts."""
    depth = deepest = 0
    for token in _BRACKETS.findall(text):
        depth += (token in "{<") - (token in "}>")
        deepest = max(deepest, depth)
    limits.NESTING.check(deepest // _MESSAGES_PER_NET - 1, "nets are nested")
