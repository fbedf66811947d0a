# RUN: %on_sm_80 %python %s
# RUN: %on_sm_90a %python %s
"""Stock tools compile what --braid-to-gpu leaves, and it gives NumPy's results."""

import ctypes
import os
import re
import shlex
import tempfile
import unittest
from pathlib import Path

import numpy as np

from braid_testing import cuda, ops
from braid_testing.elements import STORAGE, decode, relative_error
from braid_testing.graph import Graph
from braid_testing.harness import TOLERANCES, random_inputs
from braid_testing.kernel import DEFAULT_TARGET, assemble, read_ptx, run_tool

HOPPER = DEFAULT_TARGET == "sm_90a"
TENSOR_CORES = "#braid.wgmma" if HOPPER else "#braid.mma"
PRODUCT = "wgmma.mma_async" if HOPPER else "mma.sync"

ctypes.CDLL("libmlir_cuda_runtime.so", ctypes.RTLD_GLOBAL)


def build(text, provider):
    """The library, and its PTX."""
    with tempfile.TemporaryDirectory() as folder:
        source, code, library = (Path(folder, name) for name in ("f.mlir", "f.o", "f.so"))
        source.write_text(text)
        for command in (
            ["braid-opt", f"--braid-to-gpu=target={DEFAULT_TARGET} provider={{{provider}}}"],
            [
                "mlir-opt",
                "--llvm-request-c-wrappers",
                "--one-shot-bufferize=bufferize-function-boundaries"
                " function-boundary-type-conversion=identity-layout-map",
                "--gpu-lower-to-nvvm-pipeline=cubin-format=isa"
                f" cubin-chip={DEFAULT_TARGET} cubin-features=+ptx83",
            ],
            ["mlir-translate", "--mlir-to-llvmir"],
        ):
            source.write_text(run_tool(*command, source))
        run_tool("llc", "-relocation-model=pic", "-filetype=obj", source, "-o", code)
        run_tool(*shlex.split(os.environ.get("BRAID_CC", "cc")), "-shared", code, "-o", library)
        return ctypes.CDLL(str(library)), read_ptx(library)


def describe(array):
    """Upstream's descriptor of a memref: two pointers, an offset, sizes and strides."""
    strides = (stride // array.host.itemsize for stride in array.host.strides)
    fields = [array.address, array.address, 0, *array.host.shape, *strides]
    return (ctypes.c_int64 * len(fields))(*fields)


def check_call(text, provider, inputs, elements, expected, tolerance):
    """Asserts that the stock pipeline's code gives `expected`, and returns its PTX."""
    library, ptx = build(text, provider)
    if os.environ.get("BRAID_TEST_PTXAS"):
        assemble(ptx, DEFAULT_TARGET, strict=False)
    placed = [cuda.DeviceArray(x) for x in inputs]
    fields = (ctypes.c_int64 * sum(3 + 2 * x.ndim for x in expected))()
    library._mlir_ciface_main(fields, *map(describe, placed))
    assert all(x.is_unchanged() for x in placed)

    for element, wanted in zip(elements, expected, strict=True):
        allocation, address, offset, *shape = fields[: 3 + wanted.ndim]
        fields = fields[3 + 2 * wanted.ndim :]
        actual = np.empty(shape, STORAGE[element])
        if actual.size:
            start = address + offset * actual.itemsize
            cuda.call("cuMemcpyDtoH_v2", actual.ctypes.data, start, actual.nbytes)
            cuda.call("cuMemFree_v2", allocation)
        error = relative_error(decode(actual, element), wanted)
        assert error <= tolerance, f"relative error {error:.3g}"
    return ptx


def check(graph, provider="", inputs=None, tolerance=None):
    inputs = inputs or random_inputs(graph)
    tolerance = tolerance or max(TOLERANCES.get(x.element, 0) for x in graph.inputs + graph.results)
    elements = [x.element for x in graph.results]
    return check_call(graph.text(), provider, inputs, elements, graph.evaluate(inputs), tolerance)


class StockPipeline(unittest.TestCase):
    def test_product(self):
        graph = Graph()
        a, b = graph.input([151, 200], "f16"), graph.input([200, 136], "f16")
        ptx = check(graph.returns(ops.gelu(ops.einsum("mk,kn->mn", a, b))), TENSOR_CORES)
        self.assertIn(PRODUCT, ptx)

    def test_product_of_no_terms(self):
        graph = Graph()
        a, b = graph.input([70, None], "f16"), graph.input([None, 64], "f16")
        graph.returns(ops.einsum("mk,kn->mn", a, b))
        check(graph, TENSOR_CORES, random_inputs(graph, [[70, 0], [0, 64]]))

    def test_attention(self):
        graph = Graph()
        q, k, v = (graph.input([2, 141, 64], "bf16") for _ in range(3))
        out = ops.attention(q, k, v, mask=lambda scores: ops.band_mask(scores, None, 0))
        ptx = check(graph.returns(out), TENSOR_CORES)
        self.assertEqual(len(re.findall(r"\.entry", ptx)), 1)
        self.assertIn(PRODUCT, ptx)

    def test_ragged_attention(self):
        text = (Path(__file__).parents[3] / "docs/examples/ragged_attention.mlir").read_text()
        text = text.replace("@ragged_attention", "@main").replace("f32", "f16")
        offsets = np.array([0, 70, 70, 71, 210], np.int32)
        q, k, v = np.random.default_rng(0).standard_normal([3, 210, 8, 64]).astype(np.float16)
        expected = np.empty(q.shape)
        for rows in map(slice, offsets, offsets[1:]):
            weights = np.exp(np.einsum("mhk,lhk->mhl", q[rows], k[rows], dtype=float) / 8)
            weights /= weights.sum(-1, keepdims=True)
            expected[rows] = np.einsum("mhl,lhn->mhn", weights, v[rows])
        inputs = [q, k, v, offsets]
        ptx = check_call(text, TENSOR_CORES, inputs, ["f16"], [expected], TOLERANCES["f16"])
        self.assertIn(PRODUCT, ptx)

    def test_norm_of_dynamic_rows(self):
        graph = Graph()
        x, weight, bias = graph.input([None, 203]), graph.input([203]), graph.input([203])
        graph.returns(ops.layer_norm(x, weight, bias))
        check(graph, inputs=random_inputs(graph, [[37, 203], [203], [203]]))

    def test_constants_and_returned_operands(self):
        graph = Graph()
        x = graph.input([5, 33])
        y = ops.add(x, graph.constant(np.arange(33.0)))
        check(graph.returns(y, x, y))

    def test_math_needs_no_libdevice(self):
        graph = Graph()
        x = graph.input([70])
        body = """%size = math.absf %a : $t
            %root = math.sqrt %size : $t
            %signed = math.copysign %root, %a : $t
            %low = math.floor %a : $t
            %larger = arith.maxnumf %signed, %low : $t
            %high = math.ceil %a : $t
            %clamped = math.clampf %larger to [%low, %high] : $t
            %r = math.sin %clamped : $t"""

        def reference(a):
            return np.sin(np.clip(np.copysign(np.sqrt(abs(a)), a), np.floor(a), np.ceil(a)))

        self.assertNotIn("__nv_", check(graph.returns(ops.pointwise([x], body, reference))))


if __name__ == "__main__":
    unittest.main()
