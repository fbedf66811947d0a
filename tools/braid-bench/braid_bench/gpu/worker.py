"""Does the work on the GPU: python -m braid_bench.gpu.worker VERB NAME..."""

import ctypes
import gc
import signal
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from braid_bench.gpu.jobs import publish
from braid_bench.gpu.plan import Plan
from braid_bench.gpu.scaling import measure_scaling
from braid_bench.gpu.suites import make_suites
from braid_bench.gpu.workloads import Peer, Workload
from braid_testing import cuda
from braid_testing.elements import Array, relative_error
from braid_testing.kernel import GpuCall, Kernel

# As a share of the largest value. A peer may round to f16 in more places than Braid's IR does.
_TOLERANCE, _PEER_TOLERANCE = 5e-3, 2e-2
_HUNG_KERNEL_SECONDS, _HUNG_CASE_SECONDS = 15, 45
_ROUNDS, _GRAPH_SECONDS, _MOST_CALLS = 9, 4e-3, 200

# Makes a function that runs so many calls, and waits for them.
Recorder = Callable[[int], Callable[[], None]]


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


def _bind(case: str, workload: Workload) -> GpuCall:
    call = Kernel(workload.source(), case.split("/")[0]).bind(workload.inputs)
    assert isinstance(call, GpuCall)
    if workload.inputs[-1].dtype == np.int32:
        # Offsets are checked on the device, and with a record the call does not wait for that.
        call.use_status_record()
    call.outputs[0].fill(np.nan)
    call.scratch.fill(0xFF)
    call.upload()
    return call


def _verify(workload: Workload, result: Array) -> float:
    error = relative_error(workload.sample(result).astype(np.float64), workload.expected())
    if not error <= _TOLERANCE:
        raise RuntimeError(f"wrong result: the relative error is {error:.2g}")
    if wrong := np.count_nonzero(~np.isfinite(result)):
        raise RuntimeError(f"wrong result: {wrong} of {result.size} values are not finite")
    return error


def check(case: str, patient: bool) -> dict[str, Any]:
    """Also leaves the kernel in the driver's cache of machine code."""
    workload = Plan.load().workload(case)
    call = _bind(case, workload)
    start = time.perf_counter()
    call.queue()
    seconds = time.perf_counter() - start
    signal.alarm(0 if patient else _HUNG_KERNEL_SECONDS)
    (result,) = call.download()
    signal.alarm(0)
    return {"error": _verify(workload, result), "load_seconds": seconds}


def _record_braid(call: GpuCall) -> Recorder:
    stream = cuda.create_stream()

    def record(calls: int) -> Callable[[], None]:
        with cuda.capture(stream) as replay:
            for _ in range(calls):
                call.queue(stream)
        return replay

    return record


def _record_peer(torch: Any, peer: Peer) -> Recorder:
    def record(calls: int) -> Callable[[], None]:
        def repeat() -> None:
            for _ in range(calls):
                peer.run()

        run = repeat
        if peer.capturable and torch.cuda.is_available():
            graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            # Libraries set up what they need for each stream at its first call.
            with torch.cuda.stream(stream):
                peer.run()
            with torch.cuda.graph(graph, stream=stream):
                repeat()
            run = graph.replay

        def replay() -> None:
            run()
            cuda.call("cuCtxSynchronize")

        return replay

    return record


def _time(replay: Callable[[], None]) -> float:
    start = time.perf_counter()
    replay()
    return time.perf_counter() - start


def _race(replays: dict[str, Callable[[], None]], calls: dict[str, int]) -> dict[str, float]:
    """The median time of a call. The first two rounds only warm up."""
    rounds: dict[str, list[float]] = {name: [] for name in replays}
    for number in range(2 + _ROUNDS):
        for name in reversed(replays) if number % 2 else replays:
            rounds[name].append(_time(replays[name]) / calls[name])
    return {name: statistics.median(times[2:]) for name, times in rounds.items()}


def measure(case: str) -> Iterator[dict[str, Any]]:
    """Reports anew with each peer, since the next may end the process."""
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    # In the emulator, PyTorch rehearses on the CPU.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not cuda.is_emulated():
        raise RuntimeError("PyTorch cannot use the GPU")

    plan = Plan.load()
    workload = plan.workload(case)
    replays, calls = {}, {}

    def enter(name: str, record: Recorder) -> None:
        once = record(1)
        seconds = min(_time(once) for _ in range(2))
        calls[name] = min(int(_GRAPH_SECONDS / seconds) + 1, _MOST_CALLS)
        replays[name] = record(calls[name])

    # What is checked is what the graph leaves.
    call = _bind(case, workload)
    enter("braid", _record_braid(call))
    (result,) = call.download()
    errors = {"braid": _verify(workload, result)}
    absent: dict[str, str] = {}
    ours = torch.from_numpy(result).to(device).float()
    inputs = [torch.from_numpy(x).to(device) for x in workload.inputs]
    versions = f"PyTorch {torch.__version__} on {device}, cuDNN {torch.backends.cudnn.version()}"
    report = {"flops": workload.flops, "errors": errors, "absent": absent, "versions": versions}
    yield {**report, "seconds": _race(replays, calls)}

    # A graph does not keep alive the tensors that it reads.
    peers = []
    for name in make_suites(plan.batches)[case.split("/")[1]].peers:
        try:
            peers.append(peer := workload.peer(torch, name, inputs))
            theirs = peer.view(peer.run()).float()
            errors[name] = float((theirs - ours).abs().max() / ours.abs().max())
            if errors[name] <= _PEER_TOLERANCE:
                enter(name, _record_peer(torch, peer))
            else:
                report["failure"] = f"the result differs from {name}'s by {errors[name]:.2g}"
        except Exception as error:
            absent[name] = f"{type(error).__name__}: {error}"[:300]
        yield {**report, "seconds": _race(replays, calls)}


def main(verb: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    if verb == "device":
        return publish(verb, describe_device())
    if verb in ("check", "check-patiently"):
        for name in names:
            publish(name, check(name, patient=verb != "check"))
        return
    import torch  # noqa: F401  A slow first import is no hang.

    for name in names:
        result: dict[str, Any] = {}
        publish(name, result)
        # A failure ends the process, since it may have left the context unusable.
        signal.alarm(_HUNG_CASE_SECONDS)
        for result in {"time": measure, "scale": measure_scaling}[verb](name):
            publish(name, result)
        publish(name, {**result, "finished": True})
        gc.collect()


if __name__ == "__main__":
    main(*sys.argv[1:])
