"""Times Braid's vector code after stock MLIR and LLVM tools, beside Braid's own build of it.

Run it with `build/bin` and LLVM's tools on the PATH, and `python` and this folder on the
PYTHONPATH.
"""

import argparse
import os
import statistics

import numpy as np

from braid_bench import measure
from braid_bench.workload import Contender, Workload
from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import random_inputs
from braid_testing.kernel import Kernel
from braid_testing.stock import StockCall


def attention() -> Graph:
    graph = Graph()
    q, k, v = (graph.input([12, 512, 64]) for _ in range(3))
    return graph.returns(ops.attention(q, k, v))


def mlp() -> Graph:
    graph = Graph()
    hidden = ops.gelu(ops.einsum("mk,kn->mn", graph.input([512, 256]), graph.input([256, 1024])))
    return graph.returns(ops.einsum("mk,kn->mn", hidden, graph.input([1024, 256])))


def convolutions() -> Graph:
    graph = Graph()
    x = ops.conv(graph.input([1, 56, 56, 64]), graph.input([3, 3, 64, 64]), "nhwc", padding=1)
    return graph.returns(ops.conv(ops.relu(x), graph.input([1, 1, 64, 256]), "nhwc", padding=0))


def compare(graph: Graph, target: str, threads: int, seconds: float) -> str:
    inputs = [Workload.aligned(x) for x in random_inputs(graph)]
    (expected,) = graph.evaluate(inputs)
    own = Kernel(graph.text(), target, options=[f"--threads={threads}"]).bind(inputs, threads)
    stock = StockCall(graph.text(), inputs, expected.ndim, target, threads)
    contenders = {
        "braid": Contender(own, expected, lambda outputs: np.asarray(outputs[0])),
        "stock": Contender(stock, expected, StockCall.result),
    }
    entries = [(x, measure.check(name, x, Workload.tolerance)) for name, x in contenders.items()]
    measure.race(entries, seconds)
    (_, ours), (_, theirs) = entries
    ratios = [b / a for a, b in zip(ours.round_seconds, theirs.round_seconds, strict=True)]
    times = " | ".join(f"{x.median_seconds * 1e3:.2f}" for x in (ours, theirs))
    return f"{threads} | {times} | {statistics.median(ratios):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="host")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2, help="for each contender")
    arguments = parser.parse_args()
    # The two builds have a pool of threads each, and neither may spin in the other's turn.
    os.environ["KMP_BLOCKTIME"] = "1"
    print("| chain | threads | Braid ms | stock ms | stock / Braid |\n|---|---|---|---|---|")
    for build in attention, mlp, convolutions:
        for threads in arguments.threads:
            row = compare(build(), arguments.target, threads, arguments.seconds)
            print(f"| {build.__name__} | {row} |", flush=True)


if __name__ == "__main__":
    main()
