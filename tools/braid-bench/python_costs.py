"""Times what the Python package adds to a kernel: a call, and a load from the cache.

PYTHONPATH=build/python python tools/braid-bench/python_costs.py
"""

import importlib.util
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import braid

_CALLS, _ROUNDS = 5000, 15
_EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
_LOAD = (
    "import braid, sys, time; start = time.perf_counter(); braid.compile(sys.argv[1]); "
    "print(time.perf_counter() - start)"
)


def _microseconds(call: Callable[[], object]) -> float:
    return 1e6 * statistics.median(timeit.repeat(call, number=_CALLS, repeat=_ROUNDS)) / _CALLS


def _time_calls(library: str, convert: Callable[[Any], Any]) -> None:
    """The kernel adds twelve numbers, so all of its time counts as the call's."""
    a, b, c, out = (convert(np.ones((2, 2), np.float32)) for _ in range(4))
    function = braid.jit(lambda a, b, c: a + b + c)
    static = function.compile(a, b, c)
    dynamic = braid.jit(function, dynamic=dict.fromkeys("abc", (0,))).compile(a, b, c)
    calls: dict[str, Callable[[], Any]] = {
        "kernel, into out": lambda: static(a, b, c, out=out),
        "kernel, new result": lambda: static(a, b, c),
        "kernel, new result of dynamic size": lambda: dynamic(a, b, c),
        "braid.jit function": lambda: function(a, b, c),
    }
    for name, call in calls.items():
        if call().tolist() != [[3, 3], [3, 3]]:
            sys.exit(f"{name} gave a wrong result")
        print(f"{library}, {name}: {_microseconds(call):.2f} us")


def _time_load(name: str) -> None:
    """Each load is the first of a new process. The one before them fills the cache."""
    command = [sys.executable, "-c", _LOAD, str(_EXAMPLES / name)]
    _, *seconds = (float(subprocess.check_output(command)) for _ in range(6))
    print(f"{name} from the cache: {1e3 * statistics.median(seconds):.1f} ms")


def main() -> None:
    _time_calls("NumPy", np.asarray)
    if importlib.util.find_spec("torch"):
        _time_calls("PyTorch", importlib.import_module("torch").from_numpy)
    for name in "attention.mlir", "encoder_layer.mlir":
        _time_load(name)


if __name__ == "__main__":
    main()
