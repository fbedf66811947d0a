# RUN: %python %s
# RUN: %on_sm_80 %python %s Arithmetic.test_booleans Arithmetic.test_floats_to_integers
# RUN: %on_sm_80 %python %s Arithmetic.test_narrow_floats_in_memory
"""Arithmetic for which LLVM has no instruction, or no defined value."""

import unittest

import numpy as np

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import check
from braid_testing.kernel import Kernel
from braid_testing.narrow_floats import NARROW
from braid_testing.snippets import Snippet, check_all


def of(array, element):
    return f"tensor<{len(array)}x{element}>"


def as_bits(numbers):
    """The bits of floats, which are compared exactly; all NaNs are one."""
    return np.where(np.isnan(numbers), np.nan, numbers).astype(np.float32).view(np.int32)


def exactly(body, arguments, expected):
    """`body` computes the f32 tensor `%y`."""
    floats = of(expected, "f32")
    tail = f"""
  %nans = arith.constant dense<0x7FC00000> : {floats}
  %is_nan = arith.cmpf uno, %y, %y : {floats}
  %clean = arith.select %is_nan, %nans, %y : {of(expected, "i1")}, {floats}
  %r = arith.bitcast %clean : {floats} to $r"""
    return Snippet(body + tail, arguments, as_bits(expected))


class Arithmetic(unittest.TestCase):
    def test_floats_to_integers(self):
        snippets = []
        for source in np.float16, np.float32, np.float64:
            x = np.array([0, -0.9, 1.9, 127.5, 128, -129, 200, 256, 6e4, np.inf, -np.inf, np.nan])
            x = np.append(x, [] if source == np.float16 else [2.0**31, 2.0**63, -1e30]).astype(
                source
            )
            for target in np.int8, np.int32, np.int64, np.uint8, np.uint64:
                limits = np.iinfo(target)
                finite = np.nan_to_num(x.astype(float), posinf=1e30, neginf=-1e30)
                nearest = [min(max(int(value), limits.min), limits.max) for value in finite]
                op = "fptosi" if limits.min else "fptoui"
                expected = np.array(nearest, target).view(f"i{limits.bits // 8}")
                snippets.append(Snippet(f"%r = arith.{op} %a : $a to $r", [x], expected))
        check_all(snippets)

    def test_shifts(self):
        x, by = np.full(7, -100, np.int32), np.array([0, 3, 31, 32, 33, 64, -1], np.int32)
        results = {
            "shli": [-100, -800, 0, 0, 0, 0, 0],
            "shrsi": [-100, -13, -1, -1, -1, -1, -1],
            "shrui": [-100, 2**29 - 13, 1, 0, 0, 0, 0],
        }
        check_all(
            [
                Snippet(f"%r = arith.{op} %a, %b : $a", [x, by], np.array(values, np.int32))
                for op, values in results.items()
            ]
        )

    def test_ops_that_have_no_intrinsic(self):
        x = np.linspace(-2, 2, 19, dtype=np.float32)
        real = """%r = linalg.map ins(%a : $a) outs(%a : $a) (%x: f32, %old: f32) {
    %z = complex.create %x, %x : complex<f32>
    %e = complex.exp %z : complex<f32>
    %v = complex.re %e : complex<f32>
    linalg.yield %v : f32
  }"""
        special = np.array([-1, 2e-38, 1e-38, 0, np.inf, np.nan], np.float32)
        bounds = [x * 0 - 1, x * 0 + 0.5]
        check_all(
            [
                Snippet(real, [x], np.exp(x) * np.cos(x)),
                Snippet("%r = math.clampf %a to [%b, %c] : $a", [x, *bounds], x.clip(-1, 0.5)),
                Snippet("%r = math.isnormal %a : $a", [special], np.arange(6) < 2),
                Snippet("%r = bufferization.clone %a : $a to $a", [x], x, buffers=True),
            ]
        )

    def test_booleans(self):
        """Any byte but zero is true, outside a chain, in one, and in plain loops."""
        random = np.random.default_rng(0)
        for size in 4, 37:
            stored = random.choice(np.array([0, 0, 1, 2, 128, 255], np.uint8), (size, size))
            mask, truth = stored.view(bool), stored != 0
            x, square = random.standard_normal(mask.shape, np.float32), f"tensor<{size}x{size}xf32>"
            masked = f"""%zeros = arith.constant dense<0.0> : $b
  %p = linalg.matmul ins(%b, %b : $b, $b) outs(%zeros : $b) -> $b
  %m = arith.select %a, %p, %zeros : $a, {square}
  %r = linalg.matmul ins(%m, %b : $b, $b) outs(%zeros : $b) -> $b"""
            one = "%v = tensor.extract %a[%b, %c] : $a\n  %r = arith.index_castui %v : i1 to index"
            row, column = map(int, np.argwhere(stored > 1)[0])
            check_all(
                [
                    Snippet("%r = arith.extui %a : $a to $r", [mask], truth.astype(np.int32)),
                    Snippet("%r = arith.xori %a, %b : $a", [mask, truth], truth & False),
                    Snippet(masked, [mask, x], np.where(truth, x @ x, 0) @ x),
                    Snippet(one, [mask, row, column], 1),
                ]
            )

    def test_narrow_floats(self):
        snippets = []
        for kind in NARROW:
            values = kind.values()
            codes = np.arange(len(values)).astype(np.int8)
            small, bits = of(codes, kind.name), of(codes, f"i{kind.bits}")
            cut = f"%bits = arith.{'bitcast' if kind.bits == 8 else 'trunci'} %a : $a to {bits}"
            start = f"{cut}\n  %x = arith.bitcast %bits : {bits} to {small}\n  "
            widen = f"%y = arith.extf %x : {small} to {of(codes, 'f32')}"
            snippets.append(exactly(start + widen, [codes], values))

            # Each number, each tie between two, and the neighbours of both.
            grid = np.unique(values[np.isfinite(values)])
            grid = np.concatenate(
                [grid, grid[-1] + (grid[-1] - grid[-2]) * np.arange(1, 3), [1e30]]
            )
            for source in np.float32, np.float64:
                x = np.concatenate([grid, (grid[1:] + grid[:-1]) / 2]).astype(source)
                x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf), -x])
                x = np.append(x, [np.inf, np.nan] if kind.bits == 8 else [np.inf]).astype(source)
                expected = kind.round(x.astype(float))
                body = f"""%x = arith.truncf %a : $a to {of(x, kind.name)}
  %y = arith.extf %x : {of(x, kind.name)} to {of(x, "f32")}"""
                snippets.append(
                    exactly(body, [x], expected + 0.0 if "UZ" in kind.name else expected)
                )

            with np.errstate(invalid="ignore"):
                squares = kind.round(values * values)
            multiply = f"%p = arith.mulf %x, %x : {small}\n  " + widen.replace("%x", "%p")
            snippets.append(exactly(start + multiply, [codes], squares))
        check_all(snippets)

    def test_narrow_floats_in_memory(self):
        for kind in NARROW[0], NARROW[-1]:
            graph = Graph()
            x = ops.round_to(graph.input([19, 40]), kind)
            graph.returns(ops.einsum("mk,nk->mn", x, x), ops.reduce(x, [0], "addf", 0))
            check(graph, kernel=Kernel(graph.text()))

        weights = np.tile(NARROW[0].values()[:120], 3).reshape(18, 20)
        codes = np.tile(np.arange(120, dtype=np.uint8), 3).tobytes().hex()
        body = f"""%w = arith.constant dense<"0x{codes}"> : tensor<18x20xf8E4M3FN>
  %x = arith.truncf %a : $a to tensor<3x18xf8E4M3FN>
  %zeros = arith.constant dense<0.0> : $r
  %r = linalg.matmul ins(%x, %w : tensor<3x18xf8E4M3FN>, tensor<18x20xf8E4M3FN>)
      outs(%zeros : $r) -> $r"""
        x = np.arange(54, dtype=np.float32).reshape(3, 18)
        check_all([Snippet(body, [x], (NARROW[0].round(x) @ weights).astype(np.float32))])

    def test_unsigned_tosa(self):
        x, y = np.array([[0, 1, 127, 128, 200, 255], [255, 0, 128, 127, 201, 3]], np.uint8)
        u = "tensor<6xui8>"
        start = f"%x = tensor.bitcast %a : $a to {u}\n  %y = tensor.bitcast %b : $b to {u}\n  "
        back = f"\n  %r = tensor.bitcast %t : {u} to $r"
        doubled = f"""%f = tosa.cast %x : ({u}) -> tensor<6xf32>
  %g = tosa.add %f, %f : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xf32>
  %t = tosa.cast %g : (tensor<6xf32>) -> {u}"""
        cases = [
            (f"%r = tosa.cast %x : ({u}) -> $r", x.astype(np.float32)),
            (f"%r = tosa.cast %x : ({u}) -> $r", x.astype(np.int32)),
            (f"%r = tosa.greater %x, %y : ({u}, {u}) -> $r", x > y),
            (f"%t = tosa.maximum %x, %y : ({u}, {u}) -> {u}" + back, np.maximum(x, y).view("i1")),
            (f"%t = tosa.add %x, %y : ({u}, {u}) -> {u}" + back, (x + y).view("i1")),
            (f"%t = tosa.reverse %x {{axis = 0 : i32}} : ({u}) -> {u}" + back, x[::-1].view("i1")),
            (doubled + back, np.minimum(2 * x.astype(int), 255).astype(np.int8)),
        ]
        arguments = [x.view(np.int8), y.view(np.int8)]
        check_all([Snippet(start + body, arguments, expected) for body, expected in cases])


if __name__ == "__main__":
    unittest.main()
