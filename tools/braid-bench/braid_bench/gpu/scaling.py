"""How the CPU kernels scale with threads, beside PyTorch."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from braid_bench import measure
from braid_bench.runner import Settings, make_workload
from braid_bench.suites import load_suites
from braid_bench.workload import Workload, import_torch
from braid_testing.elements import relative_error

CASES = ["attention/G3", "gemm-chain/G3", "conv-chain/C1", "causal/length-2048", "encoder/mnli-32"]
# The bundle is built for a machine that is not known. Each needs a flag of /proc/cpuinfo.
CPU_TARGETS = {"skylake-avx512": "avx512vl", "haswell": "avx2"}
_THREADS = (1, 2, 4, 8, 16)
_SECONDS = 0.2


def make_case(case: str, target: str) -> tuple[Workload, list[str]]:
    """The workload, and the names of Braid's contender and of PyTorch's."""
    name, shape = case.split("/")
    suite = load_suites()[name]
    workload = make_workload(suite, shape, Settings([], target, Path(), Path()))
    peer = next(x for x in suite.baselines + suite.beside if x.startswith("pytorch"))
    return workload, [suite.subjects[0], peer]


def measure_scaling(case: str) -> Iterator[dict[str, Any]]:
    import_torch(1)
    flags = Path("/proc/cpuinfo").read_text().split()
    target = next(name for name, flag in CPU_TARGETS.items() if flag in flags)
    workload, names = make_case(case, target)
    seconds = {}
    for threads in (x for x in _THREADS if x <= len(os.sched_getaffinity(0))):
        entries = []
        for name in names:
            contender = workload.contender(name, threads)
            error = relative_error(contender.view(contender.run()), contender.expected)
            if not error <= workload.tolerance:
                raise RuntimeError(f"{name} on {threads} threads has relative error {error:.2g}")
            entries.append((contender, measure.Measurement(error, 0, 0, None)))
        measure.race(entries, _SECONDS)
        seconds[threads] = [result.median_seconds for _, result in entries]
        yield {"target": target, "flops": workload.flops, "seconds": seconds}
