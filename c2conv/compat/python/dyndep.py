"""Libraries of operators. c2conv loads no C++, and has the operators of the known ones built in."""

from __future__ import annotations

import os
import re
import sys

from c2conv.compat import missing_from
from c2conv.errors import warn

_BUILT_IN = re.compile("detectron|dnnlowp|store_handler|gloo|nccl|mpi_ops|video_ops")
_libraries: set[str] = set()

# Detectron looks for its library under each folder of sys.path, and stops if it finds none. This
# folder has a placeholder of that name.
sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "libraries"))

__getattr__ = missing_from(__name__)


def InitOpsLibrary(name: str, trigger_lazy: bool = True) -> None:
    """Note a library. As in Caffe2, a name that is no file, such as a build target, is skipped."""
    if os.path.exists(name):
        _libraries.add(name)
        if not _BUILT_IN.search(os.path.basename(name)):
            warn(f"c2conv cannot load {name!r}. Register its operators with @c2conv.kernel")


def GetImportedOpsLibraries() -> set[str]:
    return _libraries
