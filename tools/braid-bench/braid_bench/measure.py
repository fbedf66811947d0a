"""Checks and times contenders."""

import contextlib
import ctypes
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from braid_bench.suites import ROUNDS
from braid_bench.workload import Contender
from braid_testing.elements import relative_error

# Calls longer than this many times a contender's whole time warm the caches for themselves, and
# get fewer rounds.
_LONG_CALL = 2
_LONG_CALL_ROUNDS = 3


@dataclass
class Measurement:
    error: float
    first_call_seconds: float
    # How far the first call raised the process's resident memory.
    extra_bytes: int
    compile_seconds: float | None
    # The median call of each round.
    round_seconds: list[float] = field(default_factory=list)
    min_seconds: float = float("inf")

    @property
    def median_seconds(self) -> float:
        return statistics.median(self.round_seconds)


def _resident_bytes(kind: str) -> int:
    match = re.search(rf"{kind}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(match[1]) * 1024 if match else 0


def _time(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def check(name: str, contender: Contender, tolerance: float) -> Measurement:
    """Calls `contender` once; a wrong result ends the run before anything is timed."""
    # Memory that malloc has kept would be reused without showing.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Restarts the high-water mark.
    before, start = _resident_bytes("VmRSS"), time.perf_counter()
    result = contender.run()
    seconds, extra = time.perf_counter() - start, _resident_bytes("VmHWM") - before
    error = relative_error(contender.view(result), contender.expected)
    if not error <= tolerance:
        raise RuntimeError(f"{name} gave a wrong result: its relative error is {error:.2g}")
    return Measurement(error, seconds, max(extra, 0), contender.compile_seconds)


def race(
    entries: list[tuple[Contender, Measurement]], seconds: float, rounds: int = ROUNDS
) -> None:
    """Gives the contenders short turns, so that a busy moment on the machine hits them all."""
    long = min(result.first_call_seconds for _, result in entries) > _LONG_CALL * seconds
    rounds = _LONG_CALL_ROUNDS if long else rounds
    for number in range(rounds):
        for contender, result in reversed(entries) if number % 2 else entries:
            if not long:
                contender.run()
            end = time.perf_counter() + seconds / rounds
            calls = [_time(contender.run)]
            while time.perf_counter() < end:
                calls.append(_time(contender.run))
            result.round_seconds.append(statistics.median(calls) / contender.calls)
            result.min_seconds = min(result.min_seconds, min(calls) / contender.calls)
