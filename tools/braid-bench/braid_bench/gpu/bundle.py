"""Compiles every kernel, and gathers them with what runs them into one folder."""

import argparse
import ast
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from braid_bench.gpu import jobs, scaling
from braid_bench.gpu.plan import GPU_TARGETS, ROOT, Plan
from braid_bench.gpu.suites import SMALL, make_suites
from braid_bench.lengths import read_batches
from braid_testing.kernel import Kernel

_MOST_BYTES = 48 * 2**20
_TEST_SECONDS = 600
_COPIED = ["python/braid_testing", "tools/braid-bench/braid_bench", "docs/examples", "test/Gpu"]
_LAUNCHER = """#!/bin/sh
# Checks and times the kernels beside this file. See --help.
here=$(cd "$(dirname "$0")" && pwd)
export PYTHONPATH="$here/python:$here/tools/braid-bench${PYTHONPATH:+:$PYTHONPATH}"
export BRAID_TEST_KERNELS="$here/kernels" PYTHONDONTWRITEBYTECODE=1 OPENBLAS_NUM_THREADS=1
exec "${BRAID_PYTHON:-python3}" -m braid_bench.gpu.run "$@"
"""


def _list_tests() -> Iterator[str]:
    for path in sorted((ROOT / "test" / "Gpu").glob("*.py")):
        for group in ast.parse(path.read_text()).body:
            if isinstance(group, ast.ClassDef):
                for method in group.body:
                    if isinstance(method, ast.FunctionDef) and method.name.startswith("test"):
                        yield f"{path.name}/{group.name}.{method.name}"


def _make_plan(batches: dict[str, list[int]], small: bool) -> Plan:
    hopper, portable = GPU_TARGETS
    suites = make_suites(batches).items()
    cases = [f"{target}/{name}/{SMALL}" for target in GPU_TARGETS for name, _ in suites]
    if not small:
        cases += [f"{hopper}/{name}/{x}" for name, s in suites for x in s.shapes if x != SMALL]
        cases += [f"{portable}/{name}/{x}" for name, s in suites for x in s.portable]
    tests = [] if small else [f"{target}/{x}" for target in GPU_TARGETS for x in _list_tests()]
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    revision = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return Plan(revision, cases, tests, scaling.CASES[: 1 if small else None], batches)


def _compile(plan: Plan, emulator: Path) -> list[str]:
    """Returns what failed. The rest of the bundle is of use without it."""

    def compile_source(key: tuple[str, str]) -> None:
        Kernel(*key)

    def compile_scaling(case: str, target: str) -> None:
        workload, names = scaling.make_case(case, target)
        workload.contender(names[0], 1)

    def rehearse(test: str) -> None:
        """A test shows which kernels it needs by running."""
        command = ["env", f"LD_LIBRARY_PATH={emulator}", *jobs.test_command(test)]
        outcome = jobs.run(command, _TEST_SECONDS)
        if outcome.status != 0:
            raise RuntimeError(outcome.cause)

    sources = {(plan.workload(x).source(), x.split("/")[0]): x for x in plan.cases}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        work = {name: pool.submit(compile_source, key) for key, name in sources.items()}
        work |= {name: pool.submit(rehearse, name) for name in plan.tests}
        for case in plan.scaling:
            work |= {
                f"{target}/{case}": pool.submit(compile_scaling, case, target)
                for target in scaling.CPU_TARGETS
            }
    return [f"{name}: {x.exception()}" for name, x in work.items() if x.exception()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="gpu-bench build", description=__doc__)
    add = parser.add_argument
    add("bundle", type=Path, metavar="FOLDER")
    add("--emulator", type=Path, required=True, metavar="FOLDER", help=argparse.SUPPRESS)
    add("--lengths", nargs="+", type=Path, default=[], metavar="FILE", help="ragged data sets")
    add("--small", action="store_true", help="only one small shape of each suite")
    arguments = parser.parse_args()
    bundle = arguments.bundle.absolute()
    try:
        plan = _make_plan(read_batches(arguments.lengths), arguments.small)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    if bundle.exists():
        if not bundle.is_dir() or (any(bundle.iterdir()) and not (bundle / "plan.json").exists()):
            parser.error(f"{bundle} exists, and is no bundle")
        shutil.rmtree(bundle)

    (bundle / "kernels").mkdir(parents=True)
    plan.save(bundle)
    for folder in _COPIED:
        shutil.copytree(ROOT / folder, bundle / folder, ignore=shutil.ignore_patterns("*.pyc"))
    (bundle / "run").write_text(_LAUNCHER)
    (bundle / "run").chmod(0o755)
    os.environ["BRAID_TEST_KERNELS"] = str(bundle / "kernels")
    problems = _compile(plan, arguments.emulator.absolute())

    size = sum(path.stat().st_size for path in bundle.rglob("*"))
    if size > _MOST_BYTES:
        problems.append(f"it is larger than {_MOST_BYTES >> 20} MiB")
    print(f"{bundle} holds {size / 2**20:.1f} MiB. On the GPU machine: sh {bundle.name}/run")
    if problems:
        sys.exit("\n".join(["error: the bundle runs, but has faults:", *problems]))


if __name__ == "__main__":
    main()
