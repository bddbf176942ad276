"""End the process if a piece of work hangs, as a net does that waits for a shard that died."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from c2conv.compat import missing_from

_GRACE_SECONDS = 10

__getattr__ = missing_from(__name__)


def _interrupt(seconds: float) -> None:
    """Show where each thread is, and interrupt the main one. If the process goes on, end it."""
    print(f"error: the call did not finish in {seconds} s. Ending the process", file=sys.stderr)
    faulthandler.dump_traceback(sys.__stderr__ or 2)
    faulthandler.dump_traceback_later(_GRACE_SECONDS, file=sys.__stderr__ or 2, exit=True)
    os.kill(os.getpid(), signal.SIGINT)


def EuthanizeIfNecessary(timeout_secs: float = 120) -> threading.Timer:
    """End the process if it is still running after this time."""
    timer = threading.Timer(timeout_secs, _interrupt, [timeout_secs])
    timer.daemon = True
    timer.start()
    return timer


@contextmanager
def CompleteInTimeOrDie(timeout_secs: float) -> Iterator[None]:
    timer = EuthanizeIfNecessary(timeout_secs)
    try:
        yield
    finally:
        timer.cancel()
