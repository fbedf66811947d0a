"""Times the schedules that the model ranks first, beside what it predicts for them."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from braid_bench.gpu import jobs, timing
from braid_bench.gpu.plan import ROOT, Plan
from braid_testing.kernel import read_ptx, run_tool

CASES = [
    "sm_90a/gemm/4096",
    "sm_90a/long-attention/length-4096-head-128",
    "sm_90a/attention/G2",
    "sm_90a/conv-chain/C1",
    "sm_80/gemm/4096",
]
SMALL_CASES = ["sm_90a/conv-chain/small"]
COUNT, SMALL_COUNT = 6, 3
# A candidate is CASE#NUMBER, where 0 is the planner's own. A heat is CASE#NUMBER#NUMBER...
MARK = "#"
# The planner's schedule keeps its place against a smaller gain, as it does in braid-tune.
_LEAST_GAIN = 0.005

Result = dict[str, Any]


def library(candidate: str, bundle: Path = ROOT) -> Path:
    case, number = candidate.split(MARK)
    return bundle / "candidates" / case / f"{number}.so"


def list_candidates(case: str) -> list[str]:
    numbers = sorted(int(x.stem) for x in (ROOT / "candidates" / case).glob("*.so"))
    return [f"{case}{MARK}{number}" for number in numbers]


def _read_file(candidate: str) -> Any:
    return json.loads(library(candidate).with_suffix(".json").read_text())


def keep_candidates(plan: Plan, case: str, count: int, bundle: Path) -> None:
    folder, target = bundle / "candidates" / case, ("--target", case.split("/")[0])
    folder.mkdir(parents=True)
    (source := folder / "source.mlir").write_text(plan.workload(case).source())
    run_tool("braid-tune", source, *target, "--candidates", str(count), "-o", folder)
    problems, codes = [], set()
    for records in (files := sorted(folder.glob("*.json"))):
        try:
            output = records.with_suffix(".so")
            run_tool("braid-compile", source, *target, "--records", records, "-o", output)
            codes.add(read_ptx(output))
        except RuntimeError as error:
            problems.append(f"candidate {records.stem}: {error}")
    # A record that does not apply is no error to braid-compile, but its time would mislead.
    if len(files) - len(problems) > 1 and len(codes) == 1:
        shutil.rmtree(folder)
        problems.append("all candidates compile to one kernel, so their records do not apply")
    if problems or not files:
        raise RuntimeError("\n".join(problems) or "braid-tune wrote no candidate")


def race(heat: str) -> Iterator[Result]:
    case, *numbers = heat.split(MARK)
    workload, contest = Plan.load().workload(case), timing.Race()
    calls = {
        x: timing.bind(workload, case.split("/")[0], library(f"{case}{MARK}{x}")) for x in numbers
    }
    for number, call in calls.items():
        contest.enter(number, timing.record_braid(call))
    yield {"seconds": contest.run()}


def measure(checked: Mapping[str, Result], deadline: float) -> dict[str, Result]:
    """Adds both times to the candidates that were `checked`. Those of a case race each other."""
    results, heats = {}, dict[str, str]()
    for name, result in checked.items():
        case, number = name.split(MARK)
        (record,) = _read_file(name)["records"]
        results[name] = {**result, "schedule": record["schedule"], "predicted": record["seconds"]}
        if "failure" not in result:
            heats[case] = heats.get(case, case) + MARK + number
    for heat, outcome in jobs.run_in_turn("race", list(heats.values()), deadline).items():
        case, *numbers = heat.split(MARK)
        for number in numbers:
            results[f"{case}{MARK}{number}"].update(
                {"measured": outcome["seconds"][number]}
                if "seconds" in outcome
                else {"failure": outcome["failure"]}
            )
    return results


def measured_times(results: Mapping[str, Result]) -> dict[str, dict[str, float]]:
    """By case, and then by the candidate's number."""
    times: dict[str, dict[str, float]] = {}
    for name, result in results.items():
        if "measured" in result:
            case, number = name.split(MARK)
            times.setdefault(case, {})[number] = result["measured"]
    return times


def winners(results: Mapping[str, Result]) -> dict[str, Any] | None:
    """A file of records with the fastest candidate of each case, if any was timed."""
    file, records = None, []
    for case, seconds in measured_times(results).items():
        own, best = "0", min(seconds, key=seconds.__getitem__)
        if own in seconds and seconds[best] > seconds[own] * (1 - _LEAST_GAIN):
            best = own
        file = _read_file(f"{case}{MARK}{best}")
        record = {**file["records"][0], "seconds": seconds[best], "measured": len(seconds)}
        record.pop("planned_seconds", None)
        records.append({**record, "planned_seconds": seconds[own]} if own in seconds else record)
    return None if file is None else {**file, "records": records}


def run_tuner(case: str, seconds: float) -> Result:
    """Runs this machine's own braid-tune, which measures on the GPU."""
    if not shutil.which("braid-tune") or jobs.run(["braid-tune", "--version"], 5).status != 0:
        return {"skipped": "this machine has no braid-tune that runs"}
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "source.mlir"), Path(folder, "records.json")
        source.write_text(Plan.load().workload(case).source())
        # It also has to start, and to finish its last candidate.
        budget = str(max(min(int(seconds / 2), 10), 1))
        options = ["--target", case.split("/")[0], "-o", str(output), "--budget", budget]
        outcome = jobs.run(["braid-tune", str(source), *options], seconds)
        if outcome.status != 0:
            return {"failure": outcome.cause}
        records = json.loads(output.read_text())["records"] if output.exists() else []
    if not records or not all(x["seconds"] > 0 for x in records):
        return {"failure": f"braid-tune recorded no time: {outcome.output}"}
    return {"records": records, "output": outcome.output}
