# RUN: %python %s
"""Chains of dynamic size, which have several plans and may run without the runtime."""

import ctypes
import math
import random
import re
import tempfile
from pathlib import Path

import numpy as np

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import EMULATED, check, random_inputs
from braid_testing.kernel import BraidError, Kernel, run_tool

draw = random.Random(0)


def lower(graph, *passes):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source.mlir")
        source.write_text(graph.text())
        target = "--braid-attach-target=target=skylake-avx512 threads=2"
        return run_tool("braid-opt", source, target, "--braid-form-chains", "--braid-plan", *passes)


def product(left, right):
    graph = Graph()
    a, b = graph.input([None, None]), graph.input([None, None])
    return graph.returns(ops.einsum(f"{left},{right}->mn", a, b))


def test_products():
    """Each size is at an end of a class of sizes, or a width with a copy of its own."""
    sizes = [0, 1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 128, 129, 512, 513]
    for left, right in [("mk", "kn"), ("km", "nk")]:
        graph = product(left, right)
        assert 2 < lower(graph).count("braid.chain") <= 7
        kernel = Kernel(graph.text(), options=("--threads=2",))
        for _ in range(10 if EMULATED else 150):
            extents = dict(zip("mnk", draw.choices(sizes, k=3), strict=True))
            if math.prod(extents.values()) < 1e7:
                shapes = [[extents[x] for x in loops] for loops in (left, right)]
                check(graph, random_inputs(graph, shapes), kernel)


def test_refusals():
    """Small calls are refused as large ones are, before anything is written."""
    kernel = Kernel(product("mk", "kn").text())
    a, b, c = (np.ones(shape, np.float32) for shape in [(2, 3), (3, 4), (2, 4)])
    for operand, sizes, message in [(0, (3, 2), "size"), (1, (4, 2), "of output 0")]:
        call = kernel.bind([a, b], 1, [c])
        call.arguments[operand][0].sizes = (ctypes.c_int64 * 2)(*sizes)
        try:
            call()
            raise AssertionError("the call has passed")
        except BraidError as error:
            assert message in str(error) and (c == 1).all(), error


def test_constants():
    """All plans read one packed copy of each weight, which the first call makes."""
    graph = Graph()
    up, down = (
        graph.constant(np.random.default_rng(0).standard_normal(x)) for x in [(300, 100), (70, 300)]
    )
    hidden = ops.relu(ops.einsum("mk,lk->ml", graph.input([None, 100]), up))
    graph.returns(ops.einsum("ml,nl->mn", hidden, down))
    hoisted = lower(graph, "--braid-tile", "--braid-hoist-constants")
    main = re.findall(r"func.func @main.*?\n  }", hoisted, re.S)[0]
    assert "scf.if" in main and " constant {" not in main
    assert 0 < hoisted.count("memref.global") <= 2
    kernel = Kernel(graph.text(), options=("--threads=2",))
    for rows in [0, 1, 2, 5, 9, 17, 33, 130, 600]:
        check(graph, random_inputs(graph, [[rows, 100]]), kernel)


test_products()
if not EMULATED:
    test_refusals()
test_constants()
