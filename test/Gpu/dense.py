# RUN: %on_sm_80 %python %s
# RUN: %on_sm_90a %python %s
"""Kinds of input that GPU kernels are known to get wrong, in the types that tensor cores take."""

import functools
import math
import unittest

import numpy as np

from braid_testing import cuda, ops
from braid_testing.graph import Graph
from braid_testing.harness import check, random_inputs
from braid_testing.kernel import DEFAULT_TARGET, Kernel

LOWEST = float(np.finfo(np.float32).min)


def attention(shape, element="f16", factor=0.125, **options):
    graph = Graph()
    q, k, v = (graph.input(shape, element) for _ in range(3))
    return graph.returns(ops.attention(q, k, v, factor, **options))


def attention_with_bias(length, normalize):
    graph = Graph()
    q, k, v = (graph.input([1, length, 64], "f16") for _ in range(3))
    bias = graph.input([length, length])
    return graph.returns(ops.attention(q, k, v, 0.2, lambda x: ops.add(x, bias), normalize))


def matmul(m, k, n, element="f16"):
    graph = Graph()
    a, b = graph.input([m, k], element), graph.input([k, n], element)
    return graph.returns(ops.einsum("mk,kn->mn", a, b))


class Sizes(unittest.TestCase):
    def test_odd_attention(self):
        for element in "f16", "f32":
            check(attention([1, 5, 17, 36], element))

    def test_head_sizes(self):
        for size, element in (8, "f16"), (96, "bf16"), (256, "f16"):
            check(attention([1, 150, size], element))

    def test_one_dynamic_kernel_serves_all_sizes(self):
        graph = attention([None] * 4)
        kernel = Kernel(graph.text())
        for batch, heads, m, length, k, n in [
            (1, 1, 1, 1, 1, 1),
            (2, 3, 17, 5, 36, 7),
            (1, 2, 140, 300, 64, 64),
            (1, 1, 70, 33, 300, 270),
            (1, 1, 1, 2000, 32, 32),
            (0, 2, 9, 9, 8, 8),
        ]:
            shapes = [(batch, heads, *x) for x in ((m, k), (length, k), (length, n))]
            check(graph, random_inputs(graph, shapes), kernel)

        def scratch_bytes(length):
            return kernel.bind([np.empty((1, 1, length, 64), np.float16)] * 3).scratch.size

        self.assertLessEqual(scratch_bytes(32768), 8 * scratch_bytes(4096))

    def test_dynamic_lengths(self):
        graph = attention([None, None, 64], mask=lambda x: ops.band_mask(x, None, 0))
        kernel = Kernel(graph.text())
        for batch, m, length in (1, 1, 1), (7, 129, 129), (1, 60, 700), (2, 300, 70), (2, 0, 9):
            shapes = [(batch, x, 64) for x in (m, length, length)]
            check(graph, random_inputs(graph, shapes), kernel)

    def test_each_plan_of_a_dynamic_size(self):
        graph = matmul(None, 72, 512)
        kernel = Kernel(graph.text())
        for rows in 0, 3, 1100, 4300:
            check(graph, random_inputs(graph, [(rows, 72), (72, 512)]), kernel)

    def test_padding_takes_no_kernel_of_its_own(self):
        graph = Graph()
        image, weights = graph.input([1, 9, 11, 24], "f16"), graph.input([3, 3, 24, 40], "f16")
        graph.returns(ops.relu(ops.conv(image, weights, "nhwc", 1, padding=1)))
        kernel = Kernel(graph.text())
        self.assertEqual(kernel.ptx.count(".entry"), 1)
        check(graph, kernel=kernel)

    def test_few_blocks_and_a_long_sum(self):
        check(matmul(16, 4104, 24))
        graph = Graph()
        q, k, v = (graph.input([2, x, 64], "f16") for x in (1, 4100, 4100))
        check(graph.returns(ops.attention(q, k, v)))

    def test_any_number_of_operands(self):
        """A launch passes 4 KiB, which is 512 pointers."""
        for count, shape in (64, [None, None, 5]), (600, [7]):
            graph = Graph()
            terms = [graph.input(shape) for _ in range(count)]
            inputs = random_inputs(graph, [[size or 3 for size in shape]] * count)
            check(graph.returns(functools.reduce(ops.add, terms)), inputs)

    def test_many_operands_of_statements_and_in_a_graph(self):
        count, array = 50, "tensor<?x?x?x?xi64>"
        lines = ["%c1 = arith.constant 1 : index", "%s0 = arith.constant 0 : i64"]
        for i in range(count):
            lines.append(f"%e{i} = tensor.extract %x{i}[%c1, %c1, %c1, %c1] : {array}")
            lines.append(f"%s{i + 1} = arith.addi %s{i}, %e{i} : i64")
        arguments, body = ", ".join(f"%x{i}: {array}" for i in range(count)), "\n".join(lines)
        source = f"func.func @main({arguments}) -> i64 {{ {body} return %s{count} : i64 }}"
        call = Kernel(source).bind([np.full([2] * 4, i * i) for i in range(count)])
        call.use_status_record()
        stream = cuda.create_stream()
        with cuda.capture(stream) as replay:
            call.queue(stream)
        replay()
        self.assertEqual(call.download()[0], sum(i * i for i in range(count)))

    def test_outer_product_in_exact_allocations(self):
        for element in "f16", "f32":
            check(matmul(126, 1, 126, element))

    def test_empty_sum_is_the_initial_value(self):
        dynamic = matmul(None, None, None)
        kernel = Kernel(dynamic.text())
        for m, k, n in (8, 0, 16), (0, 8, 16), (8, 16, 0):
            check(matmul(m, k, n))
            check(dynamic, random_inputs(dynamic, [(m, k), (k, n)]), kernel)

    def test_more_than_2_to_the_31_elements(self):
        rows, columns = 2**21 + 3, 1024
        kernel = Kernel(matmul(rows, columns, 8).text())
        if cuda.is_emulated():
            self.skipTest("too large to emulate")
        matrix, expected = np.zeros((rows, columns), np.float16), np.zeros((rows, 8), np.float32)
        for value, row in enumerate([0, 2**20, 2**21 - 1, 2**21, rows - 1], 1):
            matrix[row, -1] = expected[row] = value
        call = kernel.bind([matrix, np.ones((columns, 8), np.float16)])
        call.queue()
        np.testing.assert_array_equal(call.download()[0], expected)


class Masks(unittest.TestCase):
    def test_narrow_window(self):
        graph = attention([1, 600, 64], mask=lambda x: ops.band_mask(x, 9, 0))
        self.assertTrue(np.isfinite(check(graph)[0]).all())

    def test_masks_given_as_data(self):
        behind = np.arange(300)[:, None] - np.arange(300)
        for normalize, masked in (ops.softmax, np.nan), (ops.guarded_softmax, 0):
            graph = attention_with_bias(300, normalize)
            *operands, bias = random_inputs(graph)
            bias[(behind < 0) | (behind >= 10)] = -np.inf
            bias[37], bias[150] = -np.inf, LOWEST
            ((result,),) = check(graph, [*operands, bias])
            np.testing.assert_array_equal(result[37], masked)
            np.testing.assert_allclose(result[150], operands[2][0].mean(0, float), atol=1e-3)
            self.assertTrue(np.isfinite(np.delete(result, 37, 0)).all())

    def test_nan_score_spoils_its_own_row_only(self):
        graph = attention_with_bias(300, ops.softmax)
        inputs = random_inputs(graph)
        inputs[3][5, 290], inputs[3][200, 0] = np.nan, np.inf
        spoiled = np.isnan(check(graph, inputs)[0]).any((0, 2))
        self.assertEqual(list(np.flatnonzero(spoiled)), [5, 200])

    def test_nan_stays_in_its_head(self):
        graph = attention([3, 70, 64])
        inputs = random_inputs(graph)
        for x in inputs:
            x[1] = np.nan
        self.assertTrue(np.isfinite(check(graph, inputs)[0][[0, 2]]).all())


class Ranges(unittest.TestCase):
    def test_f16_scores_beyond_f16(self):
        graph = attention([2, 70, 80], factor=1)
        q, k, v = random_inputs(graph)
        q[...], k[...] = 100, 100
        k[:, 3:, 0] = 90
        self.assertTrue(np.isfinite(check(graph, [q, k, v])[0]).all())

    def test_distant_scores(self):
        graph = attention([1, 200, 64], factor=1)
        q, k, v = random_inputs(graph)
        q[..., 0], k[0, :, 0] = 1, np.linspace(-200, -90, 200)
        k[0, 177, 0] = 0
        check(graph, [q, k, v])

    def test_every_seed_of_the_maximum(self):
        for seed in ("maxnumf", math.nan), ("maximumf", -math.inf), ("maximumf", LOWEST):
            check(attention([2, 50, 16], normalize=lambda x, s=seed: ops.spelled_softmax(x, *s)))

    def test_the_first_product_is_rounded_where_the_source_rounds_it(self):
        for element, middle in ("f16", ops.softmax), ("bf16", ops.relu), ("f16", ops.relu):
            graph = Graph()
            a, b, d = (graph.input([34, x, 64], element) for x in (208, 400, 400))
            x = middle(ops.scale(ops.cast(ops.einsum("bmk,blk->bml", a, b), element), 0.25))
            graph.returns(ops.cast(ops.einsum("bml,bln->bmn", x, d), element))
            kernel = Kernel(graph.text())
            self.assertEqual("wgmma" in kernel.ptx, DEFAULT_TARGET == "sm_90a")
            check(graph, kernel=kernel)

    def test_f32_is_not_rounded_to_tf32(self):
        a, b = np.full((64, 64), 1 + 2**-20, np.float32), np.eye(64, dtype=np.float32)
        check(matmul(64, 64, 64, "f32"), [a, b], tolerance=0)

    def test_tf32_on_request(self):
        graph = matmul(70, 100, 36, "f32")
        kernel = Kernel(graph.text(), options=["--tf32"])
        self.assertIn(".tf32.tf32.", kernel.ptx)
        check(graph, kernel=kernel, tolerance=5e-3)


if __name__ == "__main__":
    unittest.main()
