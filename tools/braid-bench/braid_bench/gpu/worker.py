"""Does the work on the GPU: python -m braid_bench.gpu.worker VERB NAME..."""

import ctypes
import gc
import importlib.util
import signal
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

from braid_bench.gpu import models, package, timing, tuning
from braid_bench.gpu.jobs import publish
from braid_bench.gpu.plan import ROOT, Plan
from braid_bench.gpu.scaling import measure_scaling
from braid_bench.gpu.suites import make_suites
from braid_testing import cuda

_HUNG_KERNEL_SECONDS, _HUNG_CASE_SECONDS = 15, 45


def describe_device() -> dict[str, Any]:
    name = ctypes.create_string_buffer(256)
    cuda.call("cuDeviceGetName", name, len(name), 0)
    major, minor, processors = (cuda.query("cuDeviceGetAttribute", x, 0) for x in (75, 76, 16))
    return {
        "name": name.value.decode(),
        "capability": 10 * major + minor,
        "multiprocessors": processors,
        "driver": cuda.query("cuDriverGetVersion"),
    }


def check(name: str, patient: bool) -> dict[str, Any]:
    """Of a case or a candidate. Also leaves the kernel in the driver's cache of machine code."""
    case, _, number = name.partition(tuning.MARK)
    workload = Plan.load().workload(case)
    call = timing.bind(workload, case.split("/")[0], tuning.library(name) if number else None)
    start = time.perf_counter()
    call.queue()
    seconds = time.perf_counter() - start
    signal.alarm(0 if patient else _HUNG_KERNEL_SECONDS)
    (result,) = call.download()
    signal.alarm(0)
    return {"error": timing.verify(workload, result), "load_seconds": seconds}


def measure(case: str) -> Iterator[dict[str, Any]]:
    """Reports anew with each peer, since the next may end the process."""
    import torch

    device, versions = timing.set_up_torch(torch)
    plan, race = Plan.load(), timing.Race()
    workload = plan.workload(case)

    # What is checked is what the graph leaves.
    call = timing.bind(workload, case.split("/")[0])
    race.enter("braid", timing.record_braid(call))
    (result,) = call.download()
    errors = {"braid": timing.verify(workload, result)}
    absent: dict[str, str] = {}
    ours = torch.from_numpy(result).to(device).float()
    inputs = [torch.from_numpy(x).to(device) for x in workload.inputs]
    report = {"flops": workload.flops, "errors": errors, "absent": absent, "versions": versions}
    yield {**report, "seconds": race.run()}

    # A graph does not keep alive the tensors that it reads.
    peers = []
    for name in filter(workload.has_peer, make_suites(plan.batches)[case.split("/")[1]].peers):
        try:
            peers.append(peer := workload.peer(torch, name, inputs))
            errors[name] = timing.difference(peer.view(peer.run()), ours)
            if errors[name] <= timing.PEER_TOLERANCE:
                race.enter(name, timing.record_peer(torch, peer))
            else:
                report["failure"] = f"the result differs from {name}'s by {errors[name]:.2g}"
        except Exception as error:
            absent[name] = f"{type(error).__name__}: {error}"[:300]
        yield {**report, "seconds": race.run()}


def _prepare(verb: str) -> str | None:
    """Does what is slow the first time, and so no hang. Returns why `verb` cannot run, if so."""
    if verb == "torch":
        if not importlib.util.find_spec("torch"):
            return "PyTorch is not installed"
        try:
            package.provide(ROOT)
        except package.Unavailable as error:
            return str(error)
        importlib.import_module("braid.pytorch")
    elif verb != "race":
        importlib.import_module("torch")
    return None


def main(verb: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    if verb == "device":
        return publish(verb, describe_device())
    if verb in ("check", "check-patiently"):
        for name in names:
            publish(name, check(name, patient=verb != "check"))
        return
    verbs = {
        "time": measure,
        "torch": models.measure,
        "race": tuning.race,
        "scale": measure_scaling,
    }
    obstacle = _prepare(verb)
    for name in names:
        result: dict[str, Any] = {"skipped": obstacle} if obstacle else {}
        publish(name, result)
        # A failure ends the process, since it may have left the context unusable.
        signal.alarm(_HUNG_CASE_SECONDS)
        for result in () if obstacle else verbs[verb](name):
            publish(name, result)
        publish(name, {**result, "finished": True})
        gc.collect()


if __name__ == "__main__":
    main(*sys.argv[1:])
