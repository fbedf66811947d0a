"""Checks and times a bundle's kernels on this machine's GPU."""

import argparse
import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from braid_bench.gpu import jobs, report, tuning
from braid_bench.gpu.plan import ROOT, Plan, is_small

# When each phase must end, as a share of the whole time. What one leaves goes to the next.
_DEADLINES = {
    "check": 0.22,
    "time": 0.6,
    "torch": 0.71,
    "tune": 0.78,
    "test": 0.87,
    "sanitize": 0.94,
    "scale": 1.0,
}
_JOB_SECONDS = 60
_MOST_PROCESSES = 12
_SANITIZERS = ("memcheck", "racecheck", "synccheck")

Result = dict[str, Any]


def _check(case: str, seconds: float) -> Result:
    outcome = jobs.run(jobs.worker("check", case), seconds)
    return outcome.results.get(case) or {"failure": outcome.cause}


def _test(test: str, seconds: float) -> Result:
    outcome = jobs.run(jobs.test_command(test), seconds)
    if outcome.status != 0:
        return {"failure": outcome.cause}
    return {"skipped": "a test does not apply here"} if "(skipped=" in outcome.output else {}


def _sanitize(name: str, seconds: float) -> Result:
    tool, case = name.split("/", 1)
    program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if not program:
        return {"skipped": "compute-sanitizer is not installed"}
    # The runtime tells a host's pointer from a device's by an error of the driver.
    options = ["--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
    options += ["--print-limit", "3"]
    outcome = jobs.run([program, *options, *jobs.worker("check-patiently", case)], seconds)
    if "Device not supported" in outcome.output:
        return {"skipped": "compute-sanitizer does not support this device"}
    return {} if outcome.status == 0 and outcome.results else {"failure": outcome.cause}


def _side_by_side(
    job: Callable[[str, float], Result], names: Sequence[str], deadline: float
) -> dict[str, Result]:
    def run(name: str) -> Result:
        return job(name, min(_JOB_SECONDS, deadline - time.monotonic()))

    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)) as pool:
        return dict(zip(names, pool.map(run, names), strict=True))


def _tune(cases: Sequence[str], deadline: float) -> dict[str, Result]:
    candidates = {case: tuning.list_candidates(case) for case in cases}
    names = [name for names in candidates.values() for name in names]
    # A candidate that hangs must leave time for the others to race.
    checked = _side_by_side(_check, names, (time.monotonic() + deadline) / 2)
    results = tuning.measure(checked, deadline)
    for case in (x for x in cases if not candidates[x]):
        results[case] = {"skipped": "the bundle has no candidates for it"}
    for case in cases[:1]:
        results[f"braid-tune on {case}"] = tuning.run_tuner(case, deadline - time.monotonic())
    return results


def _interleave(cases: Sequence[str]) -> list[str]:
    """Takes from the suites in turn, so that a lack of time costs none of them all its shapes."""
    suites: dict[str, list[str]] = {}
    for case in cases:
        suites.setdefault(case.rsplit("/", 1)[0], []).append(case)
    return [case for turn in itertools.zip_longest(*suites.values()) for case in turn if case]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=Path("braid-bench-results"), metavar="FOLDER")
    add("--seconds", type=float, default=450, help="the most that it may take, default 450")
    add("--phases", nargs="+", choices=list(_DEADLINES), default=list(_DEADLINES))
    add("--only", default="", metavar="TEXT", help="only what has this in its name")
    return parser.parse_args()


def _run_phases(arguments: argparse.Namespace, start: float) -> None:
    plan = Plan.load()
    probe = jobs.run(jobs.worker("device"), _JOB_SECONDS)
    if not probe.results:
        sys.exit(f"error: there is no GPU to use: {probe.cause.splitlines()[-1]}")
    results: report.Results = dict(probe.results)
    arguments.output.mkdir(parents=True, exist_ok=True)

    def chosen(names: Sequence[str]) -> list[str]:
        hopper = results["device"]["capability"] == 90
        return [x for x in names if arguments.only in x and (hopper or "sm_90a" not in x)]

    def sound_cases() -> list[str]:
        checked = results.get("check", {})
        return [x for x in chosen(plan.cases) if "failure" not in checked.get(x, {})]

    def time_cases(deadline: float) -> dict[str, Result]:
        cases = _interleave(sound_cases())
        return jobs.run_in_turn("time", [x for x in cases if not is_small(x)] or cases, deadline)

    small = [x for x in chosen(plan.cases) if is_small(x)]
    phases: dict[str, Callable[[float], dict[str, Result]]] = {
        "check": partial(_side_by_side, _check, chosen(plan.cases)),
        "time": time_cases,
        "torch": partial(jobs.run_in_turn, "torch", chosen(plan.models)),
        "tune": partial(_tune, chosen(plan.tuned)),
        "test": partial(_side_by_side, _test, chosen(plan.tests)),
        "sanitize": partial(
            _side_by_side, _sanitize, [f"{tool}/{x}" for tool in _SANITIZERS for x in small]
        ),
        "scale": partial(jobs.run_in_turn, "scale", chosen(plan.scaling)),
    }
    for phase in (x for x in _DEADLINES if x in arguments.phases):
        results[phase] = phases[phase](start + _DEADLINES[phase] * arguments.seconds)
        failed = sum("failure" in x for x in results[phase].values())
        elapsed = time.monotonic() - start
        print(f"{elapsed:4.0f} s  {phase}: {failed} of {len(results[phase])} failed", flush=True)
        # After each phase, in case the whole is stopped.
        (arguments.output / "gpu.json").write_text(json.dumps(results, indent=1))
        text = report.summary(plan, results) + report.details(plan, results)
        (arguments.output / "gpu.md").write_text(text)
        if phase == "tune" and (records := tuning.winners(results[phase])):
            (arguments.output / "gpu-records.json").write_text(json.dumps(records, indent=2))
    print(f"\n{report.summary(plan, results)}Each case is in {arguments.output / 'gpu.md'}.")
    sys.exit(bool(report.failures(results)))


def main() -> None:
    arguments, start = parse_arguments(), time.monotonic()
    with tempfile.TemporaryDirectory() as kernels:
        shutil.unpack_archive(ROOT / "kernels.zip", kernels)
        os.environ["BRAID_TEST_KERNELS"] = kernels
        _run_phases(arguments, start)


if __name__ == "__main__":
    main()
