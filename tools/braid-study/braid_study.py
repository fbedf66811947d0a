"""braid-study: checks the planner's model against simulations and measurements.

`traffic` compares the predicted bytes with cachegrind's misses, on an AVX2 build. `time`
compares the planned schedule's time with that of the fastest, on the host. `cores` plans for
many cores, and compares the bytes from memory and the balance of the items with a simulation.
"""

import argparse
import itertools
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from many_cores import CHAINS, study_cores

from braid_testing import ops
from braid_testing.elements import relative_error
from braid_testing.graph import Graph
from braid_testing.harness import random_inputs
from braid_testing.kernel import BraidError, Call, Kernel, aligned_empty, run_tool

_HERE = Path(__file__).parent
# Valgrind knows no AVX-512.
_SIMULATED = "haswell"
_ROUNDS = 15
_CALLS_A_ROUND = 5
_RUN_OFF = 8
_TOLERANCE = 1e-4


def make_graph(shape: Sequence[int], softmax: bool) -> Graph:
    batch, m, n, k, length = shape
    graph = Graph()
    a = graph.input([batch, m, k])
    b = graph.input([batch, length, k] if softmax else [batch, k, length])
    d = graph.input([batch, length, n])
    if softmax:
        return graph.returns(ops.attention(a, b, d))
    return graph.returns(ops.einsum("bml,bln->bmn", ops.einsum("bmk,bkl->bml", a, b), d))


def grid(count: int, batched: bool) -> list[str]:
    """Schedules that someone might write: whole vectors, and each class of loop orders."""
    lanes = [("m", "l", "m", "n"), ("l", "m", "n", "m"), ("m", "l", "n", "m")]
    # The levels of the first product's nest and of the second's.
    orders = [
        ("", "l = {0}"),
        ("k = 16", "l = {0}, n = 16"),
        ("", "n = 32, l = {0}"),
        ("m = 16", "l = {0}, m = 32"),
        ("k = 32, l = 32", "m = 32, l = {0}"),
    ]
    batch = "b = 1, " if batched else ""
    schedules = []
    for (lanes1, rows1, lanes2, rows2), nests, m, length in itertools.product(
        lanes, orders, (16, 32, 48, 64, 128, 256), (16, 32, 64, 128, 256, 512)
    ):
        first, second = (f"nest = [{x.format(length)}], " if x else "" for x in nests)
        schedules.append(
            f"#braid.schedule<parallel = [{batch}m = {m}], products = ["
            f"<{first}lanes = {lanes1}, rows = {rows1}>, "
            f"<{second}lanes = {lanes2}, rows = {rows2}>]>"
        )
    return random.Random(0).sample(schedules, min(count, len(schedules)))


@dataclass(frozen=True)
class Variant:
    """The chain under one schedule, and what the model says of it."""

    source: Path
    schedule: str
    predicted: dict[str, int]


def make_variants(graph: Graph, target: str, count: int, folder: Path) -> list[Variant]:
    """The planned schedule, then `count` others."""
    (folder / "source.mlir").write_text(graph.text())
    planned = run_tool(
        "braid-opt",
        folder / "source.mlir",
        f"--braid-attach-target=target={target} threads=1",
        "--braid-form-chains",
        "--braid-plan",
    )
    own = re.findall(r"#braid\.schedule<.*>(?= ->)", planned)
    if len(own) != 1:
        raise BraidError("the planner does not fuse this chain; choose another shape")
    variants = []
    # Forming drops a loop of one trip.
    for number, schedule in enumerate([*own, *grid(count, graph.inputs[0].shape[0] != 1)]):
        source = folder / f"{number}.mlir"
        source.write_text(planned.replace(own[0], schedule))
        command = ["braid-opt", str(source), "--braid-plan", "--remarks-filter=braid-plan"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise BraidError(result.stderr)
        metrics = re.findall(r"\b(Nanoseconds|BytesIntoL\d)=(\d+)", result.stderr)
        variants.append(Variant(source, schedule, {key: int(x) for key, x in metrics}))
    return variants


def r_squared(predicted: Sequence[float], measured: Sequence[float]) -> float:
    """Of the predictions as they are, with no line fitted to them."""
    mean = statistics.fmean(measured)
    residual = sum((p - m) ** 2 for p, m in zip(predicted, measured, strict=True))
    return 1 - residual / sum((m - mean) ** 2 for m in measured)


def study_traffic(graph: Graph, variants: list[Variant], folder: Path) -> list[dict[str, int]]:
    driver, kernel, counts = folder / "driver", folder / "kernel.so", folder / "counts"
    include = f"-I{_HERE.parents[1] / 'include'}"
    run_tool(os.environ.get("CC", "cc"), include, _HERE / "driver.c", "-o", driver, "-ldl")
    target = dict(re.findall(r'"(\w+)" = (\d+) : i64', variants[0].source.read_text()))
    line = int(target["line_bytes"])
    caches = [
        f"--{name}={target[f'{level}_cache_size_in_bytes']},{target[f'{level}_cache_ways']},{line}"
        for name, level in (("D1", "L1"), ("LL", "L2"))
    ]
    valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=yes", *caches]
    sizes = [str(size) for tensor in graph.inputs + graph.results for size in tensor.shape]

    def simulate(calls: int) -> dict[str, int]:
        run_tool(*valgrind, f"--cachegrind-out-file={counts}", driver, kernel, str(calls), *sizes)
        names, values = re.findall(r"^(?:events|summary): (.*)", counts.read_text(), re.MULTILINE)
        misses = dict(zip(names.split(), map(int, values.split()), strict=True))
        return {
            "BytesIntoL1": line * (misses["D1mr"] + misses["D1mw"]),
            "BytesIntoL2": line * (misses["DLmr"] + misses["DLmw"]),
        }

    measured: list[dict[str, int]] = []
    idle: dict[str, int] = {}
    for variant in variants:
        run_tool("braid-compile", variant.source, "--target", _SIMULATED, "-o", kernel)
        idle = idle or simulate(0)
        measured.append({key: value - idle[key] for key, value in simulate(1).items()})
        print(f"\r{len(measured)} of {len(variants)}", end="", file=sys.stderr, flush=True)
    print(file=sys.stderr)
    for key in idle:
        predicted = [variant.predicted[key] for variant in variants]
        simulated = [row[key] for row in measured]
        errors = [abs(p / s - 1) for p, s in zip(predicted, simulated, strict=True)]
        print(
            f"{key}: R^2 = {r_squared(predicted, simulated):.3f} over {len(variants)} schedules "
            f"from {min(simulated) / 2**20:.1f} to {max(simulated) / 2**20:.1f} MiB; "
            f"median error {statistics.median(errors):.1%}"
        )
    return measured


def race(calls: Sequence[Call], rounds: int) -> list[int]:
    """Each call's least time in nanoseconds. They take turns, so that noise hits them all."""
    least = [sys.maxsize] * len(calls)
    for _, (number, call), _ in itertools.product(
        range(rounds), enumerate(calls), range(_CALLS_A_ROUND)
    ):
        start = time.perf_counter_ns()
        call()
        least[number] = min(least[number], time.perf_counter_ns() - start)
    return least


def study_time(graph: Graph, variants: list[Variant]) -> list[dict[str, int]]:
    inputs = []
    for values in random_inputs(graph):
        inputs.append(aligned_empty(values.shape, values.dtype))
        inputs[-1][...] = values
    (expected,) = graph.evaluate(inputs)
    calls = [Kernel(variant.source).bind(inputs, threads=1) for variant in variants]
    for variant, call in zip(variants, calls, strict=True):
        if not relative_error(call()[0], expected) <= _TOLERANCE:
            raise BraidError(f"wrong result with {variant.schedule}")
    times = race(calls, _ROUNDS)
    # The least of many noisy times is too low, so the leaders run again, for longer.
    leaders = [0, *sorted(range(1, len(times)), key=lambda i: times[i])[:_RUN_OFF]]
    final = race([calls[i] for i in leaders], _ROUNDS * _RUN_OFF)
    fastest = min(final[1:])
    predicted = [variant.predicted["Nanoseconds"] for variant in variants]
    print(
        f"planned: {final[0] / 1e3:.0f} us, {variants[0].schedule}\n"
        f"fastest of {len(times) - 1} others: {fastest / 1e3:.0f} us, "
        f"{variants[leaders[final.index(fastest, 1)]].schedule}\n"
        f"planned / fastest = {final[0] / fastest:.3f}; slowest {max(times) / 1e3:.0f} us; "
        f"correlation of predicted and measured time {statistics.correlation(predicted, times):.3f}"
    )
    return [{"Nanoseconds": nanoseconds} for nanoseconds in times]


def study_schedules(arguments: argparse.Namespace, folder: Path) -> list[dict[str, object]]:
    graph, traffic = make_graph(arguments.shape, arguments.softmax), arguments.study == "traffic"
    variants = make_variants(graph, _SIMULATED if traffic else "host", arguments.schedules, folder)
    measured = study_traffic(graph, variants, folder) if traffic else study_time(graph, variants)
    return [
        {"schedule": variant.schedule, "predicted": variant.predicted, "measured": row}
        for variant, row in zip(variants, measured, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="braid-study", description=__doc__.split(": ", 1)[1])
    add = parser.add_argument
    add("study", choices=["traffic", "time", "cores"])
    add("--shape", nargs=5, type=int, default=[1, 512, 64, 64, 512], metavar=tuple("BMNKL"))
    add("--softmax", action="store_true", help="study attention instead of two products")
    add("--schedules", type=int, default=120, metavar="N", help="default: 120")
    add("--cores", nargs="+", type=int, default=[16, 64], metavar="N", help="default: 16 64")
    add("--chains", nargs="+", choices=list(CHAINS), default=list(CHAINS), help="for `cores`")
    add("--json", type=Path, metavar="FILE", help="write each schedule's figures")
    arguments = parser.parse_args()
    if min(arguments.shape + arguments.cores) < 1 or arguments.schedules < 2:
        parser.error("sizes must be positive, and there must be two schedules or more")

    try:
        if arguments.study != "time" and not shutil.which("valgrind"):
            raise BraidError("valgrind is missing; on Debian, run 'apt-get install valgrind'")
        with tempfile.TemporaryDirectory() as name:
            if arguments.study == "cores":
                rows = study_cores(arguments.chains, arguments.cores, Path(name))
            else:
                rows = study_schedules(arguments, Path(name))
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=1) + "\n")
    except (BraidError, OSError) as error:
        sys.exit(f"braid-study: error: {error}")


if __name__ == "__main__":
    main()
