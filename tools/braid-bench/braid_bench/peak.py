"""Measures one core's FMA rate, against which the kernels' rates are reported."""

import time

import numpy as np

from braid_testing.kernel import Kernel

# Enough independent sums to hide the latency, and few enough for 16 registers.
_SUMS = 12
_STEPS = 500_000
_REPEATS = 15


def _source(lanes: int) -> str:
    vector, tensor = f"vector<{lanes}xf32>", f"tensor<{_SUMS + 2}x{lanes}xf32>"
    sums = range(_SUMS)
    types = ", ".join(vector for _ in sums)
    return "\n".join(
        [
            f"func.func @main(%in: {tensor}) -> {tensor} {{",
            *(f"%c{i} = arith.constant {i} : index" for i in range(_SUMS + 2)),
            f"%steps = arith.constant {_STEPS} : index",
            "%zero = arith.constant 0.0 : f32",
            *(
                f"%v{i} = vector.transfer_read %in[%c{i}, %c0], %zero : {tensor}, {vector}"
                for i in range(_SUMS + 2)
            ),
            f"%r:{_SUMS} = scf.for %step = %c0 to %steps step %c1",
            f"iter_args({', '.join(f'%s{i} = %v{i}' for i in sums)}) -> ({types}) {{",
            *(f"%n{i} = vector.fma %s{i}, %v{_SUMS}, %v{_SUMS + 1} : {vector}" for i in sums),
            f"scf.yield {', '.join(f'%n{i}' for i in sums)} : {types}",
            "}",
            f"%t0 = tensor.empty() : {tensor}",
            *(
                f"%t{i + 1} = vector.transfer_write %r#{i}, %t{i}[%c{i}, %c0] : {vector}, {tensor}"
                for i in sums
            ),
            f"return %t{_SUMS} : {tensor}",
            "}",
        ]
    )


def measure_peak(target: str) -> float:
    """The best f32 FLOP/s over the vector widths, whichever of them `target` has."""
    best = 0.0
    for lanes in 4, 8, 16:
        call = Kernel(_source(lanes), target).bind([np.full((_SUMS + 2, lanes), 0.5, np.float32)])
        for _ in range(_REPEATS):
            start = time.perf_counter()
            call()
            best = max(best, 2 * lanes * _SUMS * _STEPS / (time.perf_counter() - start))
    return best
