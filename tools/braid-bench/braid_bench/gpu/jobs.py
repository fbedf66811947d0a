"""Runs each piece of work in a process of its own, so that a fault or a hang costs only that."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from braid_bench.gpu.plan import ROOT

# Starts each line in which a worker reports.
_MARK = "@result "
_KEPT_CHARACTERS = 2000


def publish(name: str, result: Mapping[str, Any]) -> None:
    """For a worker. A later result for the same name replaces this one."""
    print(f"\n{_MARK}{json.dumps([name, result])}", flush=True)


@dataclass(frozen=True)
class Outcome:
    # None if it was stopped, or had no time to start.
    status: int | None
    output: str
    results: dict[str, dict[str, Any]]
    started: bool = True

    @property
    def cause(self) -> str:
        """Why it did not end well."""
        if not self.started:
            return "no time was left to run it"
        ending = f"ended with status {self.status}"
        if self.status in (None, -signal.SIGALRM):
            ending = "stopped, as it hung or ran out of time"
        return f"{ending}: {self.output[-_KEPT_CHARACTERS:].strip()}"


def worker(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "braid_bench.gpu.worker", *arguments]


def test_command(test: str) -> list[str]:
    target, file, name = test.split("/")
    script = ROOT / "test" / "Gpu" / file
    return ["env", f"BRAID_TEST_TARGET={target}", sys.executable, str(script), name]


def run(command: Sequence[str], seconds: float) -> Outcome:
    if seconds < 1:
        return Outcome(None, "", {}, started=False)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            # It is not waited for: a process that is stuck in the driver may never end.
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        lines = log.read().splitlines()
    results: dict[str, dict[str, Any]] = {}
    for line in lines:
        if line.startswith(_MARK):
            with contextlib.suppress(ValueError):
                results.update([json.loads(line.removeprefix(_MARK))])
    return Outcome(status, "\n".join(x for x in lines if x and not x.startswith(_MARK)), results)


def run_in_turn(verb: str, names: Sequence[str], deadline: float) -> dict[str, dict[str, Any]]:
    """Gives one worker all `names`, and a new one the rest whenever one dies."""
    results: dict[str, dict[str, Any]] = {}
    while left := [name for name in names if name not in results]:
        outcome = run(worker(verb, *left), deadline - time.monotonic())
        results.update(outcome.results)
        unfinished = [name for name in left if not results.get(name, {}).get("finished")]
        # A worker that began nothing would fare no better the next time.
        for name in unfinished[: 1 if outcome.results else None]:
            results[name] = {**results.get(name, {}), "failure": outcome.cause}
    return results
