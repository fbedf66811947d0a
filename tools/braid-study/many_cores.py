"""Plans for more cores than this machine has, checked under callgrind."""

import heapq
import itertools
import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from braid_testing import ops
from braid_testing.graph import Graph, Tensor
from braid_testing.kernel import BraidError, run_tool

_HERE = Path(__file__).parent
# Valgrind runs a multiplication and an addition many times faster than their fused form.
_CPU = "sandybridge"
# The last cache is small, so that chains which overflow it still take only seconds.
_SHARERS, _CACHE_BYTES, _CACHE_WAYS = 8, 4 << 20, 16


def _gemm(m: int, n: int, k: int) -> Callable[[Graph], Tensor]:
    return lambda graph: ops.einsum("mk,kn->mn", graph.input([m, k]), graph.input([k, n]))


def _attention(graph: Graph) -> Tensor:
    q, k, v = (graph.input([96, 256, 64]) for _ in range(3))
    return ops.attention(q, k, v)


CHAINS: dict[str, Callable[[Graph], Tensor]] = {
    "square": _gemm(1024, 1024, 1024),
    "flat": _gemm(3000, 2500, 128),
    "tall": _gemm(50000, 128, 128),
    "wide": _gemm(16, 4096, 4096),
    "deep": _gemm(96, 96, 60000),
    "attention": _attention,
    "convolution": lambda graph: ops.conv(
        graph.input([32, 56, 56, 32]), graph.input([3, 3, 32, 32]), "nhwc", padding=1
    ),
}


def _plan(graph: Graph, cores: int, folder: Path) -> tuple[str, int, float]:
    """Builds the driver. Returns the schedule, and its bytes from memory and imbalance."""
    entries = {
        "threads": cores,
        "L3_cache_size_in_bytes": _CACHE_BYTES,
        "L3_cache_ways": _CACHE_WAYS,
        "L3_cache_cores": _SHARERS,
    }
    target = "".join(f', "{key}" = {value}' for key, value in entries.items())
    source, planned, kernel = (folder / x for x in ("source.mlir", "planned.mlir", "kernel.o"))
    source.write_text(
        'module attributes {dlti.target_system_spec = #dlti.target_system_spec<"CPU" = '
        f'#dlti.target_device_spec<"cpu" = "{_CPU}"{target}>>}} {{\n{graph.text()}}}\n'
    )
    passes = "--braid-attach-target", "--braid-form-chains", "--braid-plan=explain"
    command = ["braid-opt", str(source), *passes, "--remarks-filter=braid-plan", "-o", str(planned)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise BraidError(result.stderr)
    schedules = re.findall(r"#braid\.schedule<.*>", result.stdout)
    if len(schedules) != 1:
        raise BraidError("the planner does not fuse this chain")
    run_tool("braid-compile", planned, "--emit=object", "-o", kernel)
    runtime = Path(str(shutil.which("braid-compile"))).parents[1] / "lib" / "libBraidRuntime.a"
    run_tool(
        os.environ.get("CC", "cc"),
        *(f"-I{_HERE.parents[1] / 'include'}", _HERE / "cores.c", kernel, runtime),
        *("-Wl,--wrap=braidRtRunWorkAt", "-pthread", "-ldl", "-lm", "-o", folder / "cores"),
    )
    moved = re.findall(r"\bBytesIntoL3=(\d+)", result.stderr)[0]
    percent = re.findall(r"the busiest (\d+) %", result.stdout)[0]
    return schedules[0], int(moved), int(percent) / 100


def _simulate(
    graph: Graph, cores: int, sharers: int, folder: Path
) -> list[tuple[list[int], dict[str, int]]]:
    """The driver's reports: the numbers of each one's label, and its counts."""
    counts = folder / "counts"
    options = ["--tool=callgrind", "--combine-dumps=yes", f"--callgrind-out-file={counts}"]
    if sharers:
        options += ["--fair-sched=yes", "--cache-sim=yes", "--D1=32768,8,64"]
        options.append(f"--LL={_CACHE_BYTES},{_CACHE_WAYS},64")
    shapes = ["x".join(map(str, x.shape)) for x in graph.inputs + graph.results]
    run_tool("valgrind", *options, folder / "cores", str(cores), str(sharers), *shapes)
    pattern = r"Client Request: ([\d ]+)$.*?^events: (.*?)$.*?^totals: (.*?)$"
    # Counts of zero are left off the end.
    return [
        (
            list(map(int, label.split())),
            dict(zip(names.split(), map(int, totals.split()), strict=False)),
        )
        for label, names, totals in re.findall(pattern, counts.read_text(), re.M | re.S)
    ]


def _busiest(items: Sequence[int], workers: int) -> int:
    """As in the runtime, each worker starts on a range of its own, then helps with the next."""
    rest = iter(items)
    sizes = (len(items) // workers + (i < len(items) % workers) for i in range(workers))
    ranges = [deque(itertools.islice(rest, size)) for size in sizes]
    loads = [(0, worker) for worker in range(workers)]
    for _ in items:
        load, own = heapq.heappop(loads)
        while not ranges[own]:
            own = (own + 1) % workers
        heapq.heappush(loads, (load + ranges[own].popleft(), own))
    return max(loads)[0]


def _simulate_imbalance(graph: Graph, cores: int, folder: Path) -> float:
    """How many more instructions than the mean the busiest core of each work op runs."""
    phases: dict[tuple[int, int], list[int]] = {}
    for (phase, _, workers), counts in _simulate(graph, cores, 0, folder):
        phases.setdefault((phase, workers), []).append(counts["Ir"])
    longest = sum(_busiest(items, workers) for (_, workers), items in phases.items())
    return cores * longest / sum(map(sum, phases.values())) - 1


def _simulate_bytes(graph: Graph, cores: int, folder: Path) -> int:
    """The misses of one last cache in the second call, scaled to all items."""
    phases = {
        phase: 64 * (counts.get("DLmr", 0) + counts.get("DLmw", 0)) * items // done
        for (phase, done, items), counts in _simulate(graph, cores, _SHARERS, folder)
    }
    return sum(phases.values())


def study_cores(
    names: Sequence[str], counts: Sequence[int], folder: Path
) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    print(f"{'':18}{'MiB from memory':>22}{'busiest over the mean':>24}")
    print(f"{'chain':12}{'cores':>6}{'model':>11}{'simulated':>11}{'model':>13}{'simulated':>11}")
    for name, cores in itertools.product(names, counts):
        graph = Graph()
        graph.returns(CHAINS[name](graph))
        schedule, moved, imbalance = _plan(graph, cores, folder)
        missed = _simulate_bytes(graph, cores, folder)
        uneven = _simulate_imbalance(graph, cores, folder)
        print(
            f"{name:12}{cores:6}{moved / 2**20:11.1f}{missed / 2**20:11.1f}"
            f"{imbalance:13.0%}{uneven:11.0%}",
            flush=True,
        )
        rows.append(
            {
                "chain": name,
                "cores": cores,
                "schedule": schedule,
                "predicted": {"BytesIntoL3": moved, "Imbalance": imbalance},
                "measured": {"BytesIntoL3": missed, "Imbalance": uneven},
            }
        )
    return rows
