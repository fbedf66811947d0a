# RUN: %python %s
# RUN: %on_sm_90a %python %s
"""Norms, pooling and the other ops without a product, against NumPy."""

import math
import unittest

import numpy as np

from braid_testing import ops
from braid_testing.elements import Array
from braid_testing.graph import Graph, Tensor, generic
from braid_testing.harness import check, random_inputs
from braid_testing.kernel import BraidError, Kernel


def window(x: Tensor, offsets: list[int], sizes: list[int], strides: list[int]) -> Tensor:
    result = Tensor(x.graph, "", tuple(sizes), x.element)
    name = x.graph.emit(
        f"tensor.extract_slice {x.name}{offsets} {sizes} {strides} : {x.type} to {result.type}"
    )
    steps = zip(offsets, sizes, strides, strict=True)
    where = tuple(slice(first, first + count * step, step) for first, count, step in steps)
    return x.graph.define(name, sizes, x.element, [x], lambda a: a[where])


def argmax(x: Tensor, axis: int) -> Tensor:
    """Over a matrix, as one reduction whose state packs the value above its position."""
    graph = x.graph
    body = f"""%position = linalg.index {axis} : index
        %low = arith.index_cast %position : index to i64
        %high = arith.muli %a, {graph.scalar(4096, "i64")} : i64
        %packed = arith.addi %high, %low : i64
        %larger = arith.cmpi sgt, %packed, %out : i64
        %r = arith.select %larger, %packed, %out : i64"""
    init = graph.init([graph.extent(x, 1 - axis)], "i64", -(2**40))
    name = generic([x], init, ["ij", "ji"[axis]], "ij", body)

    def reference(a: Array) -> Array:
        return np.asarray((a * 4096 + np.indices(a.shape)[axis]).max(axis))

    return graph.define(name, init.shape, "i64", [x], reference)


class Norms(unittest.TestCase):
    def test_layer_and_rms_norm(self) -> None:
        for shape, element in ([1, 197, 768], "f32"), ([3, 50, 37], "f64"), ([2, 5], "f32"):
            graph = Graph()
            x, skip = graph.input(shape, element), graph.input(shape, element)
            weight, bias = graph.input(shape[-1:], element), graph.input(shape[-1:], element)
            total = ops.add(x, skip)
            normal = ops.layer_norm(total, weight, bias)
            check(graph.returns(normal, total, ops.rms_norm(x, weight)))

    def test_dynamic_rows(self) -> None:
        graph = Graph()
        x, weight = graph.input([None, None, 70]), graph.input([70])
        kernel = Kernel(graph.returns(ops.layer_norm(x, weight, weight)).text())
        for rows in (1, 1), (3, 301), (0, 4), (40, 2):
            check(graph, random_inputs(graph, [(*rows, 70), (70,)]), kernel)

    def test_softmax_along_each_axis(self) -> None:
        for shape in [9, 70, 45], [None] * 3:
            graph = Graph()
            x = graph.input(shape)
            graph.returns(*(ops.softmax(x, axis) for axis in range(3)), ops.guarded_softmax(x))
            inputs = random_inputs(graph, [(9, 70, 45)])
            inputs[0][4, 5] = -np.inf
            check(graph, inputs)


class Reductions(unittest.TestCase):
    def test_every_set_of_axes(self) -> None:
        for shape in [37, 7, 7], [None] * 3:
            graph = Graph()
            x = graph.input(shape)
            sets = [0], [1], [2], [0, 1], [1, 2], [0, 2], [0, 1, 2]
            graph.returns(*(ops.reduce(x, axes, "addf", 3) for axes in sets))
            check(graph, random_inputs(graph, [(37, 7, 7)]))
        check(graph, random_inputs(graph, [(37, 0, 7)]))

    def test_lanes_past_the_end_do_not_count(self) -> None:
        graph = Graph()
        x = ops.exp(graph.input([20, 45]))
        smallest = ops.reduce(x, [1], "minimumf", math.inf)
        largest = ops.reduce(ops.scale(x, -1), [1], "maxnumf", math.nan)
        check(graph.returns(smallest, largest, ops.reduce(x, [1], "addf", 0)))

    def test_narrow_sums_are_accumulated_in_f32(self) -> None:
        graph = Graph()
        x = graph.input([40, 4096], "f16")
        graph.returns(ops.reduce(x, [1], "addf", 0), ops.reduce(x, [0, 1], "maximumf", 0))
        check(graph, [np.full((40, 4096), 1.01, np.float16)], tolerance=0)

    def test_body_without_a_plain_combiner(self) -> None:
        graph = Graph()
        x = graph.input([45, 70], "i64")
        check(graph.returns(argmax(x, 0), argmax(x, 1)))

    def test_pooling(self) -> None:
        for layout, shape in ("nhwc", [2, 29, 35, 19]), ("nchw", [1, 5, 40, 75]):
            for declared in shape, [None] * 4:
                graph = Graph()
                x = graph.input(declared)
                graph.returns(
                    ops.pool(x, "max", layout, size=3, stride=2, padding=1),
                    ops.pool(ops.relu(x), "sum", layout, size=2, stride=1, padding=1),
                    ops.pool(x, "sum", layout, size=5, stride=5),
                )
                check(graph, random_inputs(graph, [shape]))


class Movement(unittest.TestCase):
    def test_transposes(self) -> None:
        for shape, element in ([3, 70, 45], "f32"), ([None] * 3, "i8"), ([3, 70, 45], "bf16"):
            graph = Graph()
            x = graph.input(shape, element)
            graph.returns(*(ops.transpose(x, p) for p in ([0, 2, 1], [1, 0, 2], [2, 1, 0])))
            check(graph, random_inputs(graph, [(3, 70, 45)]), tolerance=0)

    def test_rows_shorter_than_a_vector(self) -> None:
        for width, rows, element in (2, 67, "f64"), (3, 203, "f32"), (4, None, "i8"), (3, 9, "f16"):
            graph = Graph()
            planes, pixels = (
                graph.input([width, rows], element),
                graph.input([rows, width], element),
            )
            bias, table = graph.input([width], element), graph.input([50, width], element)
            indices = graph.input([rows], "i32")
            turned = ops.transpose(planes, [1, 0])
            graph.returns(turned, ops.add(pixels, bias), ops.gather_rows(table, indices))
            count = rows or 77
            shapes = [(width, count), (count, width), (width,), (50, width), (0,)]
            inputs = random_inputs(graph, shapes)
            check(graph, [*inputs[:-1], np.arange(count, dtype=np.int32) * 7 % 50])

    def test_pads_slices_and_concatenations(self) -> None:
        graph = Graph()
        x = graph.input([33, 50])
        left, right = window(x, [0, 0], [33, 25], [1, 1]), window(x, [0, 25], [33, 25], [1, 1])
        padded = ops.pad(x, [(2, 0), (3, 20)], 7)
        graph.returns(
            padded,
            window(padded, [1, 1], [11, 24], [3, 3]),
            ops.tanh(window(x, [1, 1], [16, 25], [2, 2])),
            ops.pad(left, [(0, 0), (0, 9)], -1),
            ops.multiply(ops.concatenate([ops.scale(right, -1), left], 1), x),
            ops.concatenate([x, ops.relu(x), x], 0),
            ops.concatenate([left] * 6, 1),
        )
        check(graph)

    def test_gather(self) -> None:
        for columns in 1, 70:
            graph = Graph()
            table, indices = graph.input([50, columns]), graph.input([None], "i32")
            graph.returns(ops.relu(ops.gather_rows(table, indices)))
            values = random_inputs(graph, [(50, columns), (0,)])[0]
            check(graph, [values, np.arange(203, dtype=np.int32) * 7 % 50], tolerance=0)


class Bodies(unittest.TestCase):
    def test_integer_division_ignores_lanes_past_the_end(self) -> None:
        graph = Graph()
        a, b = graph.input([45], "i32"), graph.input([45], "i32")
        graph.returns(ops.pointwise([a, b], "%r = arith.floordivsi %a, %b : $t", np.floor_divide))
        check(graph, [np.arange(-20, 25, dtype=np.int32), np.full(45, 3, np.int32)])

    def test_booleans_in_memory(self) -> None:
        graph = Graph()
        x, keep = graph.input([40, 45]), graph.input([40, 45], "i1")
        positive = ops.pointwise(
            [x], f"%r = arith.cmpf ogt, %a, {graph.scalar(0, 'f32')} : $t", lambda a: a > 0, "i1"
        )
        body = "%r = arith.select %b, %a, %c : $t"
        chosen = ops.pointwise([x, keep, ops.exp(x)], body, lambda a, b, c: np.choose(b, [c, a]))
        check(graph.returns(positive, chosen, ops.reduce(keep, [1], "ori", 0)))

    def test_integer_product(self) -> None:
        graph = Graph()
        a, b = graph.input([33, 70], "i8"), graph.input([70, 45], "i8")
        check(graph.returns(ops.einsum("mk,kn->mn", a, b)))

    def test_assertion_in_a_body(self) -> None:
        graph = Graph()
        body = f"""%ok = arith.cmpi sgt, %a, {graph.scalar(0, "i32")} : $t
            cf.assert %ok, "counts must be positive"
            %r = arith.muli %a, %a : $t"""
        graph.returns(ops.pointwise([graph.input([None], "i32")], body, np.square))
        kernel, counts = Kernel(graph.text()), np.full(100_003, 3, np.int32)
        check(graph, [counts], kernel)
        counts[-2] = 0
        with self.assertRaisesRegex(BraidError, "counts must be positive"):
            kernel.bind([counts])()

    def test_sizes_that_disagree(self) -> None:
        graph = Graph()
        graph.returns(ops.add(graph.input([None, None]), graph.input([None])))
        with self.assertRaisesRegex(BraidError, "size"):
            Kernel(graph.text()).bind(random_inputs(graph, [(4, 9), (8,)]))()

    def test_work_on_constants(self) -> None:
        graph = Graph()
        table = ops.tanh(graph.constant(np.arange(45 * 70).reshape(45, 70) / 3000))
        turned = ops.transpose(table, [1, 0])
        check(graph.returns(ops.add(graph.input([3, 70, 45]), turned), table))


if __name__ == "__main__":
    unittest.main()
