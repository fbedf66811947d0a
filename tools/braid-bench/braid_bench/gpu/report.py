"""Turns the results into tables."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from braid_bench.gpu import tuning
from braid_bench.gpu.plan import GPU_TARGETS, Plan, is_small
from braid_bench.gpu.suites import Comparison, make_suites

# By the name of a phase, and then of what it ran.
Results = dict[str, dict[str, Any]]
PHASES = ("check", "test", "sanitize", "time", "torch", "tune", "scale")


def _table(title: str, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    top = [f"## {title}", "", f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
    return "\n".join([*top, *lines, "", ""]) if lines else ""


def _speedup(result: dict[str, Any], comparison: Comparison) -> float | None:
    seconds = result.get("seconds", {})
    peers = [seconds[name] for name in comparison.peers if name in seconds]
    return min(peers) / seconds["braid"] if peers else None


def _number(value: float | None, scale: float = 1, digits: int = 2) -> str:
    return "-" if value is None else f"{value * scale:.{digits}f}"


def failures(results: Results) -> dict[str, str]:
    return {
        f"{phase} {name}": result["failure"]
        for phase in PHASES
        for name, result in results.get(phase, {}).items()
        if "failure" in result
    }


def _candidates(results: Results) -> Iterable[list[str]]:
    for name, result in results.get("tune", {}).items():
        if predicted := result.get("predicted"):
            measured = result.get("measured")
            times = (
                _number(predicted, 1e6),
                _number(measured, 1e6),
                _number(measured, 1 / predicted),
            )
            yield [name, *times, f"`{result['schedule']}`"]


def _tuned(results: Results) -> Iterable[list[str]]:
    for case, seconds in tuning.measured_times(results.get("tune", {})).items():
        best = min(seconds, key=seconds.__getitem__)
        own = seconds.get("0")
        times = _number(own, 1e6), _number(seconds[best], 1e6), _number(own, 1 / seconds[best])
        yield [case, str(len(seconds)), best, *times]


def _models(results: Results) -> Iterable[list[str]]:
    for name, result in results.get("torch", {}).items():
        if seconds := result.get("seconds"):
            row = [name, result["package"], str(result["kernels"])]
            for suffix in "", "-graph":
                ours, theirs = (seconds.get(x + suffix) for x in ("braid", "eager"))
                row += [_number(ours, 1e6), _number(theirs, 1e6), _number(ours and theirs / ours)]
            yield row


def details(plan: Plan, results: Results) -> str:
    text = ""
    for name, suite in make_suites(plan.batches).items():
        timed, contenders = results.get("time", {}), ["braid", *suite.peers]
        rows = [
            [
                case.replace(f"/{name}/", " "),
                *(_number(result["seconds"].get(x), 1e6) for x in contenders),
                _number(result["flops"] / result["seconds"]["braid"], 1e-12, 1),
                *(_number(_speedup(result, x)) for x in suite.comparisons),
            ]
            for case in plan.cases
            if case.split("/")[1] == name and "seconds" in (result := timed.get(case, {}))
        ]
        heads = ["case", *(f"{x} us" for x in contenders), "TFLOP/s"]
        text += _table(
            name, heads + [f"over {', '.join(x.peers)}" for x in suite.comparisons], rows
        )
    heads = ["candidate", "predicted us", "measured us", "measured over predicted", "schedule"]
    text += _table("Candidates", heads, _candidates(results))
    causes = [f"### {name}\n\n```\n{cause}\n```\n\n" for name, cause in failures(results).items()]
    return text + "".join(["## Failures\n\n", *causes] if causes else [])


def _means(plan: Plan, results: Results) -> Iterable[list[str]]:
    for target in GPU_TARGETS:
        for name, suite in make_suites(plan.batches).items():
            cases = [x for x in plan.cases if x.startswith(f"{target}/{name}/") and not is_small(x)]
            for comparison in suite.comparisons if cases else []:
                found = (_speedup(results.get("time", {}).get(x, {}), comparison) for x in cases)
                speedups = [x for x in found if x]
                yield [
                    f"{target} {name}",
                    ", ".join(comparison.peers),
                    f"{len(speedups)} of {len(cases)}",
                    _number(statistics.geometric_mean(speedups) if speedups else None),
                    _number(min(speedups, default=None)),
                    _number(comparison.goal if target == GPU_TARGETS[0] else None),
                ]


def _scaling(results: Results) -> Iterable[list[str]]:
    for case, result in results.get("scale", {}).items():
        if seconds := result.get("seconds"):
            alone = seconds["1"][0]
            yield [
                f"{case} for {result['target']}",
                " / ".join(seconds),
                _number(alone, 1e3),
                " / ".join(_number(alone / ours) for ours, _ in seconds.values()),
                " / ".join(_number(theirs / ours) for ours, theirs in seconds.values()),
            ]


def summary(plan: Plan, results: Results) -> str:
    timed = [*results.get("time", {}).values(), *results.get("torch", {}).values()]
    facts = [f"{key} {value}" for key, value in results["device"].items()]
    facts += sorted({x["versions"] for x in timed if "versions" in x})
    text = f"# Braid {plan.revision} on a GPU\n\n{'; '.join(facts)}\n\n"

    def count(phase: str) -> list[str]:
        outcomes = results[phase].values()
        failed, skipped = (sum(key in x for x in outcomes) for key in ("failure", "skipped"))
        return [phase, str(len(outcomes) - failed - skipped), str(failed), str(skipped)]

    heads = ["phase", "passed", "failed", "skipped"]
    text += _table("Phases", heads, (count(x) for x in PHASES if x in results))
    heads = ["suite", "over the fastest of", "shapes", "geometric mean", "slowest", "goal"]
    text += _table("Speedups", heads, _means(plan, results))
    heads = ["model", "package", "kernels", "braid us", "eager us", "speedup"]
    heads += ["braid us in a graph", "eager us in a graph", "speedup in a graph"]
    text += _table("torch.compile", heads, _models(results))
    heads = ["case", "candidates timed", "fastest", "planner's us", "fastest us", "gain"]
    text += _table("Tuning", heads, _tuned(results))
    heads = ["case", "threads", "ms on one", "speed over one thread", "speed over PyTorch"]
    text += _table("CPU kernels", heads, _scaling(results))
    notes = {name: cause for x in timed for name, cause in x.get("absent", {}).items()}
    for phase in PHASES:
        for name, result in results.get(phase, {}).items():
            if "skipped" in result:
                notes[f"{phase} {name}" if phase in ("torch", "tune") else phase] = result[
                    "skipped"
                ]
    rows = ([name, " ".join(cause.split())[:160]] for name, cause in notes.items())
    text += _table("Not run everywhere", ["what", "why"], rows)
    last_lines = ([name, x.splitlines()[-1][:120]] for name, x in failures(results).items())
    return text + _table("First failures", ["what", "why"], list(last_lines)[:15])
