"""Compiles every kernel, and gathers them with what runs them into one folder."""

import argparse
import ast
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from braid_bench.gpu import jobs, models, package, scaling, tuning
from braid_bench.gpu.plan import GPU_TARGETS, ROOT, Plan, is_small
from braid_bench.gpu.suites import make_suites
from braid_bench.lengths import read_batches
from braid_testing.kernel import BraidError

_MOST_BYTES = 48 * 2**20
_TEST_SECONDS = 600
_COPIED = ["python/braid_testing", "tools/braid-bench/braid_bench", "docs/examples", "test/Gpu"]
_LAUNCHER = """#!/bin/sh
# Checks and times the kernels beside this file. See --help.
here=$(cd "$(dirname "$0")" && pwd)
export PYTHONPATH="$here/python:$here/tools/braid-bench${PYTHONPATH:+:$PYTHONPATH}"
export PYTHONDONTWRITEBYTECODE=1 OPENBLAS_NUM_THREADS=1
exec "${BRAID_PYTHON:-python3}" -m braid_bench.gpu.run "$@"
"""


def _list_tests(target: str) -> Iterator[str]:
    for path in sorted((ROOT / "test" / "Gpu").glob("*.py")):
        text = path.read_text()
        if f"%on_{target} " not in text:
            continue
        for group in ast.parse(text).body:
            if isinstance(group, ast.ClassDef):
                for method in group.body:
                    if isinstance(method, ast.FunctionDef) and method.name.startswith("test"):
                        yield f"{path.name}/{group.name}.{method.name}"


def _make_plan(batches: dict[str, list[int]], small: bool, only: str) -> Plan:
    hopper, portable = GPU_TARGETS
    suites = make_suites(batches).items()
    shapes = [f"{name}/{x}" for name, suite in suites for x in suite.shapes]
    cases = [f"{target}/{x}" for target in GPU_TARGETS for x in shapes if is_small(x)]
    if not small:
        cases += [f"{hopper}/{x}" for x in shapes if not is_small(x)]
        cases += [f"{portable}/{name}/{x}" for name, s in suites for x in s.portable]
    tests = [] if small else [f"{own}/{x}" for own in GPU_TARGETS for x in _list_tests(own)]
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    revision = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()

    def chosen(names: Iterable[str]) -> list[str]:
        return [name for name in names if only in name]

    return Plan(
        revision,
        chosen(cases),
        chosen(tests),
        chosen(scaling.CASES[: 1 if small else None]),
        chosen(list(models.MODELS)[: 1 if small else None]),
        chosen(tuning.SMALL_CASES if small else tuning.CASES),
        batches,
    )


def _build_module(bundle: Path, python: str) -> None:
    outcome = jobs.run([python, package.__file__, str(bundle)], _TEST_SECONDS)
    if outcome.status != 0:
        raise RuntimeError(outcome.cause)


def _add_package(plan: Plan, bundle: Path, arguments: argparse.Namespace) -> list[str]:
    """Returns what failed."""
    if not plan.models:
        return []
    if not importlib.util.find_spec("torch"):
        # So that a small bundle needs no more than the tests do.
        return [] if arguments.small else ["torch: there is no PyTorch to trace the models with"]
    package.copy_sources(ROOT, arguments.nanobind, bundle)
    texts, problems = [], []
    for name in plan.models:
        try:
            texts += models.trace(name)
        except Exception as error:
            problems.append(f"torch {name}: {error}")
    # Beside the emulator, PyTorch has only the CPU.
    work = {x: partial(package.keep_graphs, bundle, x, texts) for x in (*GPU_TARGETS, "host")}
    work |= {x: partial(_build_module, bundle, x) for x in arguments.python}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        done = {name: pool.submit(job) for name, job in work.items()}
    return problems + [f"torch for {n}: {x.exception()}" for n, x in done.items() if x.exception()]


def _compile(plan: Plan, bundle: Path, emulator: Path, candidates: int) -> list[str]:
    """Returns what failed. The rest of the bundle is of use without it."""

    def compile_case(case: str) -> None:
        plan.workload(case).compile(case.split("/")[0])

    def recipe(case: str) -> tuple[str | None, ...]:
        workload = plan.workload(case)
        return workload.source(), workload.schedule, case.split("/")[0]

    def compile_scaling(case: str, target: str) -> None:
        workload, names = scaling.make_case(case, target)
        try:
            workload.contender(names[0], 1)
        except BraidError as error:
            # Its library is kept by then, and is for the other machine.
            if "cannot run on this CPU" not in str(error):
                raise

    def rehearse(test: str) -> None:
        """A test shows which kernels it needs by running."""
        command = ["env", f"LD_LIBRARY_PATH={emulator}", *jobs.test_command(test)]
        outcome = jobs.run(command, _TEST_SECONDS)
        if outcome.status != 0:
            raise RuntimeError(outcome.cause)

    distinct = {recipe(x): x for x in plan.cases}.values()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        work = {name: pool.submit(compile_case, name) for name in distinct}
        work |= {name: pool.submit(rehearse, name) for name in plan.tests}
        for case in plan.tuned:
            keep = partial(tuning.keep_candidates, plan, case, candidates, bundle)
            work[f"tune {case}"] = pool.submit(keep)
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
    add("--nanobind", type=Path, required=True, metavar="FOLDER", help=argparse.SUPPRESS)
    add("--lengths", nargs="+", type=Path, default=[], metavar="FILE", help="ragged data sets")
    add("--small", action="store_true", help="only the small shapes, and one model")
    add("--only", default="", metavar="TEXT", help="only what has this in its name")
    add(
        "--python",
        nargs="+",
        default=[sys.executable],
        metavar="PROGRAM",
        help="interpreters of the GPU machine's version, for which to build the package's module",
    )
    arguments = parser.parse_args()
    bundle = arguments.bundle.absolute()
    try:
        plan = _make_plan(read_batches(arguments.lengths), arguments.small, arguments.only)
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
    candidates = tuning.SMALL_COUNT if arguments.small else tuning.COUNT
    problems = _compile(plan, bundle, arguments.emulator.absolute(), candidates)
    problems += _add_package(plan, bundle, arguments)
    # As they are, they alone would nearly fill a bundle.
    shutil.make_archive(str(bundle / "kernels"), "zip", bundle / "kernels")
    shutil.rmtree(bundle / "kernels")

    size = sum(path.stat().st_size for path in bundle.rglob("*"))
    if size > _MOST_BYTES:
        problems.append(f"it is larger than {_MOST_BYTES >> 20} MiB")
    print(f"{bundle} holds {size / 2**20:.1f} MiB. On the GPU machine: sh {bundle.name}/run")
    if problems:
        sys.exit("\n".join(["error: the bundle runs, but has faults:", *problems]))


if __name__ == "__main__":
    main()
