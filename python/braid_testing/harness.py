"""Runs a graph's kernel in hostile memory and compares it with NumPy.

Every operand touches an unmapped page, inputs are read-only, and outputs and scratch start
as NaN. So every test also shows that nothing outside an operand is touched, that no input is
written, and that no buffer is read before it is written.
"""

import ctypes
import faulthandler
import mmap
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from braid_testing.arm import is_emulated
from braid_testing.elements import STORAGE, Array, decode, encode, is_float, relative_error
from braid_testing.graph import Graph
from braid_testing.kernel import DEFAULT_TARGET, Kernel

faulthandler.enable()

_PROT_NONE = 0
TOLERANCES = {"f64": 1e-11, "f32": 3e-5, "f16": 5e-3, "bf16": 4e-2}

# The targets whose code this machine runs.
TARGETS = [DEFAULT_TARGET]
if DEFAULT_TARGET == "host" and " avx2 " in Path("/proc/cpuinfo").read_text():
    TARGETS.append("haswell")
# Tests take fewer or smaller samples where kernels run a thousand times slower.
EMULATED = is_emulated(DEFAULT_TARGET)


def _protect(pages: Array, protection: int) -> None:
    address, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size)
    if ctypes.CDLL(None, use_errno=True).mprotect(address, size, protection):
        raise OSError(ctypes.get_errno(), "mprotect failed")


def guarded(array: Array, at_end: bool = True, writable: bool = False) -> Array:
    """A copy of `array` that ends, or else starts, at an inaccessible page."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (-(-array.nbytes // page) + 2) * page), np.uint8)
    start = memory.size - page - array.nbytes if at_end else page
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    _protect(memory, _PROT_NONE)
    _protect(memory[page:-page], mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0))
    return copy


def random_array(random: np.random.Generator, shape: Sequence[int], element: str = "f32") -> Array:
    if is_float(element):
        return encode(random.standard_normal(shape), element)
    return encode(random.integers(0 if element == "i1" else -9, 10, shape), element)


def random_inputs(graph: Graph, shapes: Sequence[Sequence[int]] = (), seed: int = 0) -> list[Array]:
    """Seeded inputs. `shapes` is needed only if some size is dynamic."""
    random = np.random.default_rng(seed)
    shapes = shapes or [[-1 if size is None else size for size in x.shape] for x in graph.inputs]
    return [random_array(random, s, x.element) for x, s in zip(graph.inputs, shapes, strict=True)]


def check_call(
    kernel: Kernel,
    inputs: Sequence[Array],
    expected: Sequence[Array],
    elements: Sequence[str] = ("f32",),
    tolerance: float = TOLERANCES["f32"],
    entry: str = "main",
) -> list[Array]:
    """Asserts that `entry` gives `expected`, of types `elements`, and returns its results."""
    # Three threads do not divide the items as a power of two does.
    for threads, at_end in [(1, True)] if kernel.on_gpu else [(1, False), (3, True)]:
        outputs = []
        for element, wanted in zip(elements, expected, strict=True):
            outputs.append(guarded(np.empty(wanted.shape, STORAGE[element]), at_end, writable=True))
            outputs[-1].reshape(-1).view(np.uint8).fill(0xFF)
        call = kernel.bind([guarded(x, at_end) for x in inputs], threads, outputs, entry)
        call.scratch.fill(0xFF)
        results = [decode(x, element) for x, element in zip(call(), elements, strict=True)]
        for number, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            error = relative_error(actual, wanted)
            assert error <= tolerance, (
                f"result {number} has relative error {error:.3g} on {threads} threads, for "
                f"inputs of shapes {[x.shape for x in inputs]}"
            )
    return results


def check(
    graph: Graph,
    inputs: Sequence[Array] | None = None,
    kernel: Kernel | None = None,
    tolerance: float | None = None,
) -> list[Array]:
    """Asserts that `kernel`, or one for each target, computes `graph`, and returns its results."""
    inputs = random_inputs(graph) if inputs is None else inputs
    expected = graph.evaluate(inputs)
    if tolerance is None:
        tolerance = max(TOLERANCES.get(x.element, 0) for x in graph.inputs + graph.results)
    kernels = [kernel] if kernel else [Kernel(graph.text(), target) for target in TARGETS]
    elements = [x.element for x in graph.results]
    try:
        return [check_call(x, inputs, expected, elements, tolerance) for x in kernels][-1]
    except AssertionError as error:
        error.add_note(graph.text()[:20000])
        raise
