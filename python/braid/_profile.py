"""Where the time of calls goes, kernel by kernel."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from braid import _native

_TABLE, _JSON, _TRACE = range(3)


@dataclass(frozen=True)
class Row:
    """One place that runs a kernel, at one set of sizes. None stands for what is not known."""

    # The chain's source op, and those of all its stages.
    source: str
    sources: list[str]
    kind: str
    loops: str
    items: int
    threads: int
    # Whether it works on constants, and so runs in the first call alone.
    once: bool
    runs: int
    # The median of the runs, their sum, and that as a share of the time of all calls.
    seconds: float
    total_seconds: float
    share: float
    predicted_seconds: float | None
    flops: float | None
    bytes: float | None
    gflops: float | None
    # The least time that the target allows, what sets it, and that time over `seconds`.
    roof_seconds: float | None
    bound: str | None
    roofline: float | None


class Profile(_native.Profile):
    """What `braid.profile` has recorded. It prints as `braid-run --profile` does."""

    __module__ = "braid"

    @property
    def rows(self) -> list[Row]:
        """In the order in which the kernels first ran."""
        return [Row(**fields) for fields in json.loads(self._write(_JSON))["kernels"]]

    @property
    def seconds(self) -> float:
        """The time of all calls, without what ran between them."""
        return float(json.loads(self._write(_JSON))["total_seconds"])

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes each run of each kernel, for Perfetto or chrome://tracing."""
        Path(path).write_bytes(self._write(_TRACE))

    def __repr__(self) -> str:
        return self._write(_TABLE).decode().rstrip()


_lock = threading.Lock()
# Threads may leave their blocks in any order.
_open: list[Profile] = []


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Times each kernel that any thread runs on a CPU, until the block ends or another begins."""
    own = Profile()
    with _lock:
        _open.append(own)
        _native.activate(own)
    try:
        yield own
    finally:
        with _lock:
            _open.remove(own)
            _native.activate(_open[-1] if _open else None)
