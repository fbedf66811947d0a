"""Tells a user at a terminal what a long wait is for."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 2


@contextlib.contextmanager
def shown(activity: str) -> Iterator[None]:
    """Counts the seconds on one line, which is erased at the end."""
    stream = sys.stderr
    if stream is None or stream.closed or not stream.isatty():
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def count() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        while not done.is_set():
            print(
                f"\rbraid: {activity}, {time.monotonic() - start:.0f} s",
                end="",
                file=stream,
                flush=True,
            )
            done.wait(1)
        print("\r\033[K", end="", file=stream, flush=True)

    counter = threading.Thread(target=count, daemon=True)
    counter.start()
    try:
        yield
    finally:
        done.set()
        counter.join()
