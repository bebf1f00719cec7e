"""Running a tracker or a server in the foreground, until it is stopped."""

from __future__ import annotations

import contextlib
import logging
import resource
import signal
from collections.abc import Iterator

_DESCRIPTORS = 8192


@contextlib.contextmanager
def serving() -> Iterator[None]:
    """Log to standard error, allow many connections, and end quietly on Ctrl-C or SIGTERM."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_DESCRIPTORS, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    log, handler = logging.getLogger("vtasim"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, previous)
        log.removeHandler(handler)
