# RUN: %measured %python %s
"""Compiling IR and calling kernels on NumPy arrays."""

import gc
import itertools
import multiprocessing
import pickle
import subprocess
import sys
import tempfile
import threading
import tracemalloc
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from helpers import EXAMPLES, assert_close, count, logged, normal, ragged_attention

import braid
from braid_testing.harness import guarded

LINEAR = """
func.func @linear(%x: tensor<?x?xf32>, %w: tensor<?x5xf32>, %scale: f32) -> tensor<?x5xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
  %empty = tensor.empty(%rows) : tensor<?x5xf32>
  %start = linalg.fill ins(%scale : f32) outs(%empty : tensor<?x5xf32>) -> tensor<?x5xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x?xf32>, tensor<?x5xf32>)
      outs(%start : tensor<?x5xf32>) -> tensor<?x5xf32>
  return %y : tensor<?x5xf32>
}
"""

# Marks that it runs, then waits until another thread answers.
HANDSHAKE = """
func.func @wait(%flags: memref<2xi32>, %turns: index) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %old = memref.atomic_rmw addi %one, %flags[%c0] : (i32, memref<2xi32>) -> i32
  %last:2 = scf.while (%turn = %c0) : (index) -> (index, i32) {
    %seen = memref.atomic_rmw addi %zero, %flags[%c1] : (i32, memref<2xi32>) -> i32
    %silent = arith.cmpi eq, %seen, %zero : i32
    %patient = arith.cmpi ult, %turn, %turns : index
    %again = arith.andi %silent, %patient : i1
    scf.condition(%again) %turn, %seen : index, i32
  } do {
  ^bb0(%turn: index, %seen: i32):
    %next = arith.addi %turn, %c1 : index
    scf.yield %next : index
  }
  return %last#1 : i32
}
"""

linear = braid.compile(LINEAR)
x, w = normal(7, 3), normal(3, 5)


def read_only(array):
    return np.broadcast_to(array, array.shape)


def call_linear():
    return linear(normal(2000, 3), w, 0.0).shape


class Foreign:
    """An array of a library that knows only the first DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Compiling(unittest.TestCase):
    def test_sources(self):
        with tempfile.TemporaryDirectory() as folder:
            text, bytecode = Path(folder, "süß x.mlir"), Path(folder, "x.mlirbc")
            text.write_bytes(b"\xef\xbb\xbf" + LINEAR.strip().replace("\n", "\r\n").encode())
            subprocess.run(
                ["mlir-opt", "--emit-bytecode", "-o", bytecode], input=LINEAR.encode(), check=True
            )
            for source in text, str(text):
                assert_close(braid.compile(source)(x=x, scale=1.0, w=w), x @ w + 1)
            assert_close(braid.compile(bytecode.read_bytes())(x, w, arg2=1.0), x @ w + 1)
        self.assertEqual(
            repr(linear),
            "linear(x: float32[?, ?], w: float32[?, 5], scale: float32) -> (float32[?, 5])",
        )

    def test_refusals(self):
        for source, options, error, text in [
            (LINEAR.replace("%w :", "%v :"), {}, braid.CompileError, r"<source>:7:\d+: error"),
            ("", {}, braid.CompileError, "is empty"),
            (bytes(range(256)), {}, braid.CompileError, "error"),
            # This overflows the stack of upstream's parser.
            ("func.func @f() attributes {a = " + "[" * 10**6, {}, braid.CompileError, "."),
            (LINEAR, {"entry": "other"}, braid.CompileError, "no function 'other'.*entry=.*linear"),
            (LINEAR, {"target": "pentium9"}, braid.CompileError, "unknown target"),
            (LINEAR, {"threads": -1}, ValueError, "threads is -1"),
            (LINEAR, {"weights": {"v": w}}, braid.CompileError, "no argument 'v'"),
            (LINEAR, {"weights": {"w": x}}, braid.CompileError, "'w': it is 7x3xf32"),
            ("missing.mlir", {}, FileNotFoundError, "missing.mlir"),
            (None, {}, TypeError, "NoneType"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(error, text):
                braid.compile(source, **options)

    def test_constants_in_the_source(self):
        values = normal(300)
        kernel = braid.compile(f"""
            func.func @f(%x: tensor<300xf32>) -> tensor<300xf32> {{
              %c = arith.constant dense<"0x{values.tobytes().hex()}"> : tensor<300xf32>
              %y = arith.mulf %x, %c : tensor<300xf32>
              return %y : tensor<300xf32>
            }}""")
        gc.collect()
        assert_close(kernel(values), values**2)

    def test_plan(self):
        plan = braid.compile(EXAMPLES / "attention.mlir").plan
        self.assertRegex(str(plan), r"^attention.mlir:\d+:\d+: chain of product.*\n  loops")
        (chain,) = plan.chains
        self.assertAlmostEqual(chain.flops / (4 * 12 * 512 * 512 * 64), 1, delta=0.1)
        self.assertLess(chain.flops / chain.seconds, chain.peak_flops_per_second)
        picture = ElementTree.fromstring(plan._repr_svg_())
        points = picture.findall("{*}circle")
        self.assertEqual(len(points), sum(level.bytes > 0 for level in chain.levels))
        for point in points:
            self.assertTrue(0 < float(point.get("cx")) < float(picture.get("width")))
            self.assertTrue(0 < float(point.get("cy")) < float(picture.get("height")))
        ElementTree.fromstring(braid.compile(HANDSHAKE).plan.roofline())


class Calling(unittest.TestCase):
    def test_layouts(self):
        packed = np.zeros(21, "i1, f4")
        packed["f1"] = x.ravel()
        for view in [
            guarded(x),
            np.asfortranarray(x),
            normal(14, 9)[::-2, 1::3],
            np.broadcast_to(x[0], (7, 3)),
            np.frombuffer(b"." + x.tobytes(), "f4", offset=1).reshape(7, 3),
            x.astype(">f4"),
            packed["f1"].reshape(7, 3),
            x[:0],
        ]:
            assert_close(linear(view, w, 2.0), view @ w + 2)
        assert_close(linear(Foreign(x), w, 0.0), x @ w)

    def test_scalars(self):
        for scale in 3, 3.0, np.float64(3), np.float32(3), np.array(3, "f4"):
            assert_close(linear(x, w, scale), x @ w + 3)

    def test_out(self):
        memory = np.zeros((7, 10), "f4")
        out = memory[:, ::2]
        self.assertIs(linear(x, w, 0.0, out=out), out)
        assert_close(out, x @ w)
        self.assertFalse(memory[:, 1::2].any())

    def test_works_in_place_and_releases_the_gil(self):
        kernel, flags = braid.compile(HANDSHAKE), np.zeros(2, "i4")

        def answer():
            while not flags[0]:
                pass
            flags[1] = 42

        threading.Thread(target=answer, daemon=True).start()
        self.assertEqual(kernel(flags, 10**10), 42)
        with self.assertRaisesRegex(ValueError, "'flags' is read-only"):
            kernel(read_only(flags), 0)
        with self.assertRaisesRegex(ValueError, "'turns' is .* does not fit"):
            kernel(flags, 2**63)

    def test_threads_and_forks(self):
        inputs = [normal(rows, 3) for rows in range(1000, 1040)]
        with ThreadPoolExecutor(4) as pool:
            for given, result in zip(
                inputs, pool.map(lambda x: linear(x, w, 0.0), inputs), strict=True
            ):
                assert_close(result, given @ w)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            self.assertEqual(pool.apply_async(call_linear).get(60), (2000, 5))

    def test_weights(self):
        first, second = normal(5, 40).T, normal(40, 5)
        rows = normal(9, 40)
        expected = rows @ first + 2
        bound = linear.bind(w=first, scale=2)
        first.fill(np.nan)
        assert_close(bound(rows), expected)
        assert_close(pickle.loads(pickle.dumps(bound))(x=rows), expected)
        with logged() as messages:
            assert_close(linear.bind(w=second, scale=-1)(rows), rows @ second - 1)
        self.assertEqual(count(messages, "compiling"), 0)
        assert_close(bound(rows), expected)
        assert_close(linear.bind(w=w[:0])(x[:, :0], 1.0), np.ones((7, 5)))
        with self.assertRaisesRegex(TypeError, "'w' is float64"):
            linear.bind(w=np.ones((3, 5)))

    def test_ragged(self):
        kernel = braid.compile(EXAMPLES / "ragged_attention.mlir")
        q, offsets = normal(20, 8, 64), np.array([0, 3, 20], "i4")
        batch = braid.Ragged(q, offsets)
        assert_close(kernel(batch, batch, batch).values, ragged_attention(q, q, q, offsets))
        with self.assertRaisesRegex(ValueError, "'v' has other offsets"):
            kernel(batch, batch, braid.Ragged(q, offsets // 2))
        for wrong, text in ([0, 21], "1 is 21"), ([-1, 3], "0 is -1"), ([0, 9, 8], "2 is 8"):
            with self.assertRaisesRegex(ValueError, f"argument 'offsets'.*offset {text}"):
                kernel(q, q, q, np.array(wrong, "i4"))

    def test_errors_name_the_argument(self):
        huge = np.broadcast_to(np.float32(0), (2**50, 3))
        for args, keywords, error, text in [
            ((x, w.astype("f8"), 1.0), {}, TypeError, "'w' is float64, expected float32"),
            ((x.view("i4"), w, 1.0), {}, TypeError, "'x' is int32"),
            ((x[0], w, 1.0), {}, ValueError, r"'x' has shape \[3\], expected \[\?, \?\]"),
            ((x, w[:, :4], 1.0), {}, ValueError, "dimension 1 of argument 'w' is 4, expected 5"),
            ((x, w[:2], 1.0), {}, ValueError, "argument 'x' must equal .* argument 'w'"),
            ((x, w, "1"), {}, TypeError, "'scale' is a str"),
            ((x, np.ma.array(w), 1.0), {}, TypeError, "'w' is a MaskedArray"),
            ((x.astype(object), w, 1.0), {}, TypeError, "'x' cannot be shared"),
            ((x, w), {}, TypeError, "lacks argument 'scale'"),
            ((x, w, 1.0, 1.0), {}, TypeError, "takes 3 arguments"),
            ((x, w, 1.0), {"x": x}, TypeError, "two values for argument 'x'"),
            ((x, w, 1.0), {"y": x}, TypeError, "has no argument 'y'"),
            ((x, w, 1.0), {"out": normal(8, 5)}, ValueError, "dimension 0 of out is 8"),
            ((x, w, 1.0), {"out": read_only(normal(7, 5))}, ValueError, "out is read-only"),
            ((x, w, 1.0), {"stream": 1}, ValueError, "runs on the CPU"),
            ((huge, w, 1.0), {}, MemoryError, "."),
        ]:
            with self.subTest(text), self.assertRaisesRegex(error, text):
                linear(*args, **keywords)

    def test_any_object_gives_a_result_or_an_exception(self):
        class Broken:
            def __dlpack__(self, **_):
                return 7

        odd = [
            x,
            w,
            1.0,
            None,
            [],
            Broken(),
            np.ndarray,
            10**400,
            x.astype("U1"),
            braid.Ragged(x, 0),
        ]
        results = 0
        for *args, out in itertools.product(odd, repeat=4):
            try:
                assert_close(linear(*args, out=out), args[0] @ args[1] + args[2])
                results += 1
            except (TypeError, ValueError):
                pass
        self.assertEqual(results, 1)
        with self.assertRaises(TypeError):
            braid.Kernel.__new__(braid.Kernel)(x)

    def test_calls_leak_nothing(self):
        def resident():
            return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

        def work(calls):
            for _ in range(calls):
                linear(x, w, 1.0)
            for wrong in [(x, w[:2], 1.0), (x, x[0], 1.0)] * (calls // 50):
                self.assertRaises(ValueError, linear, *wrong)
            gc.collect()

        work(1000)
        references, before = sys.getrefcount(x), resident()
        work(100_000)
        self.assertEqual(sys.getrefcount(x), references)
        # The smallest block, lost in each call, would come to 1.6 MB.
        self.assertLess(resident() - before, 1 << 19)

        tracemalloc.start()
        for _ in range(20):
            linear.bind(w=normal(4000, 5))(normal(1, 4000), 0.0)
        self.assertLess(tracemalloc.get_traced_memory()[0], 200_000)
        tracemalloc.stop()


if __name__ == "__main__":
    unittest.main()
