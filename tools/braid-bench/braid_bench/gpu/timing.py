"""Calls a kernel, checks its result, and times it in turns with its rivals."""

import ctypes
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from braid_bench.gpu.workloads import Peer, Workload
from braid_testing import cuda
from braid_testing.elements import Array, relative_error
from braid_testing.kernel import GpuCall

# As a share of the largest value. A peer may round to f16 in more places than Braid's IR does.
TOLERANCE, PEER_TOLERANCE = 5e-3, 2e-2
_ROUNDS, _GRAPH_SECONDS, _MOST_CALLS = 9, 4e-3, 200

# Makes a function that runs so many calls, and waits for them.
Recorder = Callable[[int], Callable[[], None]]


def bind(workload: Workload, target: str, library: Path | None = None) -> GpuCall:
    """Without a `library`, the kernel is the workload's own."""
    if library:
        call = GpuCall(ctypes.CDLL(str(library)), "main", workload.inputs, 1)
    else:
        planned = workload.compile(target).bind(workload.inputs)
        assert isinstance(planned, GpuCall)
        call = planned
    if workload.inputs[-1].dtype == np.int32:
        # Offsets are checked on the device, and with a record the call does not wait for that.
        call.use_status_record()
    call.outputs[0].fill(np.nan)
    call.scratch.fill(0xFF)
    call.upload()
    return call


def verify(workload: Workload, result: Array) -> float:
    error = relative_error(workload.sample(result).astype(np.float64), workload.expected())
    if not error <= TOLERANCE:
        raise RuntimeError(f"wrong result: the relative error is {error:.2g}")
    if wrong := np.count_nonzero(~np.isfinite(result)):
        raise RuntimeError(f"wrong result: {wrong} of {result.size} values are not finite")
    return error


def set_up_torch(torch: Any) -> tuple[str, str]:
    """The device for tensors, and the versions. In the emulator, PyTorch rehearses on the CPU."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not cuda.is_emulated():
        raise RuntimeError("PyTorch cannot use the GPU")
    cudnn = torch.backends.cudnn.version()
    return device, f"PyTorch {torch.__version__} on {device}, cuDNN {cudnn}"


def difference(theirs: Any, ours: Any) -> float:
    """Of two PyTorch tensors, as a share of the largest value."""
    return float((theirs.float() - ours.float()).abs().max() / ours.abs().max())


def record_braid(call: GpuCall) -> Recorder:
    stream = cuda.create_stream()

    def record(calls: int) -> Callable[[], None]:
        with cuda.capture(stream) as replay:
            for _ in range(calls):
                call.queue(stream)
        return replay

    return record


def record_peer(torch: Any, peer: Peer) -> Recorder:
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


class Race:
    def __init__(self) -> None:
        self.replays: dict[str, Callable[[], None]] = {}
        self._calls: dict[str, int] = {}

    def enter(self, name: str, record: Recorder) -> None:
        once = record(1)
        seconds = min(_time(once) for _ in range(2))
        self._calls[name] = min(int(_GRAPH_SECONDS / seconds) + 1, _MOST_CALLS)
        self.replays[name] = record(self._calls[name])

    def run(self) -> dict[str, float]:
        """The median time of a call. The first two rounds only warm up."""
        rounds: dict[str, list[float]] = {name: [] for name in self.replays}
        for number in range(2 + _ROUNDS):
            for name in reversed(self.replays) if number % 2 else self.replays:
                rounds[name].append(_time(self.replays[name]) / self._calls[name])
        return {name: statistics.median(times[2:]) for name, times in rounds.items()}
