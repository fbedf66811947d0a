# RUN: %python %s
"""Kinds of input that compilers and libraries are known to get wrong."""

import itertools
import math
import mmap
import multiprocessing
import tempfile
import unittest
from collections.abc import Callable, Sequence

import numpy as np

from braid_testing import ops
from braid_testing.elements import Array
from braid_testing.graph import Graph, Tensor
from braid_testing.harness import TARGETS, check, random_inputs
from braid_testing.kernel import BraidError, Kernel, run_tool

LOWEST = float(np.finfo(np.float32).min)
MAP_NORESERVE = 0x4000


def attention(
    shape: Sequence[int | None],
    element: str = "f32",
    factor: float = 0.125,
    normalize: Callable[[Tensor], Tensor] = ops.softmax,
) -> Graph:
    graph = Graph()
    q, k, v = (graph.input(shape, element) for _ in range(3))
    return graph.returns(ops.attention(q, k, v, factor, normalize=normalize))


def attention_with_bias(length: int, normalize: Callable[[Tensor], Tensor]) -> Graph:
    graph = Graph()
    q, k, v = (graph.input([2, length, 24]) for _ in range(3))
    bias = graph.input([length, length])
    return graph.returns(ops.attention(q, k, v, 0.2, lambda x: ops.add(x, bias), normalize))


def matmul(m: int | None, k: int | None, n: int | None) -> Graph:
    graph = Graph()
    return graph.returns(ops.einsum("mk,kn->mn", graph.input([m, k]), graph.input([k, n])))


class Sizes(unittest.TestCase):
    def test_odd_attention(self) -> None:
        check(attention([1, 5, 17, 36]))

    def test_one_dynamic_kernel_serves_all_sizes(self) -> None:
        graph = attention([None] * 4)
        kernel = Kernel(graph.text())
        for batch, heads, m, length, k, n in [
            (1, 1, 1, 1, 1, 1),
            (2, 3, 17, 5, 36, 7),
            (1, 2, 300, 700, 64, 64),
            (1, 1, 70, 33, 300, 270),
            (1, 1, 1, 5000, 32, 32),
            (0, 2, 9, 9, 8, 8),
        ]:
            shapes = [(batch, heads, *x) for x in ((m, k), (length, k), (length, n))]
            check(graph, random_inputs(graph, shapes), kernel)

        def scratch_bytes(length: int) -> int:
            return kernel.bind([np.empty((1, 1, length, 64), np.float32)] * 3, 2).scratch.size

        self.assertLessEqual(scratch_bytes(32768), 8 * scratch_bytes(4096))
        self.assertLessEqual(scratch_bytes(32768), 64 * 2**20)

    def test_sizes_that_disagree(self) -> None:
        graph = attention([None] * 3)
        inputs = random_inputs(graph, [(2, 9, 8), (2, 11, 8), (2, 10, 8)])
        with self.assertRaisesRegex(BraidError, "size"):
            Kernel(graph.text()).bind(inputs)()

    def test_outer_product_against_unmapped_pages(self) -> None:
        check(matmul(126, 1, 126))

    def test_stride_that_skips_the_rest_of_an_image(self) -> None:
        for layout, filters, (h, w) in itertools.product(
            ["nhwc", "nchw"], ["", "f"], [(7, 2), (2, 7), (3, 3)]
        ):
            sizes = {"n": 1, "h": h, "w": w, "c": 5 if not filters else 1, "f": 4, "1": 1}
            order = f"11c{filters}" if layout == "nhwc" else f"{filters}c11"
            graph = Graph()
            x, weights = (graph.input([sizes[i] for i in loops]) for loops in (layout, order))
            check(graph.returns(ops.relu(ops.conv(x, weights, layout, stride=3))))

    def test_empty_sum_is_the_initial_value(self) -> None:
        dynamic = matmul(None, None, None)
        for m, k, n in (5, 0, 7), (0, 3, 7), (5, 3, 0):
            check(matmul(m, k, n))
            check(dynamic, random_inputs(dynamic, [(m, k), (k, n)]))

    def test_more_than_2_to_the_31_elements(self) -> None:
        rows, columns = 2**21 + 3, 1024
        # Pages that are never written all share one page of zeros.
        memory = mmap.mmap(-1, rows * columns * 4, mmap.MAP_PRIVATE | MAP_NORESERVE)
        memory.madvise(mmap.MADV_HUGEPAGE)
        matrix = np.frombuffer(memory, np.float32).reshape(rows, columns)
        marked = [0, 2**20, 2**21 - 1, 2**21, rows - 1]
        matrix[marked, -1] = range(1, 6)
        expected = np.zeros((rows, 1), np.float32)
        expected[marked, 0] = range(1, 6)

        graph = Graph()
        a, b = graph.input(matrix.shape), graph.input([columns, 1])
        graph.returns(ops.einsum("mk,kn->mn", a, b), ops.reduce(a, [1], "addf", 0))
        inputs = [matrix, np.ones((columns, 1), np.float32)]
        for result in Kernel(graph.text()).bind(inputs, outputs=2)():
            np.testing.assert_array_equal(result, expected)


class Masks(unittest.TestCase):
    def test_narrow_window(self) -> None:
        graph = Graph()
        q, k, v = (graph.input([2, 600, 32]) for _ in range(3))
        graph.returns(ops.attention(q, k, v, mask=lambda x: ops.band_mask(x, 9, 0)))
        self.assertTrue(np.isfinite(check(graph)[0]).all())

    def test_narrow_window_given_as_data(self) -> None:
        graph = attention_with_bias(600, ops.softmax)
        inputs = random_inputs(graph)
        behind = np.arange(600)[:, None] - np.arange(600)
        inputs[3][(behind < 0) | (behind >= 10)] = -np.inf
        self.assertTrue(np.isfinite(check(graph, inputs)[0]).all())

    def masked_row(self, normalize: Callable[[Tensor], Tensor], fill: float) -> tuple[Array, Array]:
        """The result for a query whose bias is `fill` throughout, and the values."""
        graph = attention_with_bias(300, normalize)
        inputs = random_inputs(graph)
        inputs[3][37] = fill
        return check(graph, inputs)[0][:, 37], inputs[2]

    def test_row_without_keys_is_nan(self) -> None:
        self.assertTrue(np.isnan(self.masked_row(ops.softmax, -math.inf)[0]).all())

    def test_guarded_row_without_keys_is_zero(self) -> None:
        self.assertTrue((self.masked_row(ops.guarded_softmax, -math.inf)[0] == 0).all())

    def test_row_under_the_lowest_float_is_the_mean(self) -> None:
        row, values = self.masked_row(ops.softmax, LOWEST)
        np.testing.assert_allclose(row, values.mean(1), atol=1e-6)

    def test_nan_score_spoils_its_own_row_only(self) -> None:
        graph = attention_with_bias(300, ops.softmax)
        inputs = random_inputs(graph)
        inputs[3][5, 290], inputs[3][200, 0] = np.nan, np.inf
        spoiled = np.isnan(check(graph, inputs)[0]).any((0, 2))
        self.assertEqual(list(np.flatnonzero(spoiled)), [5, 200])


class Ranges(unittest.TestCase):
    def test_distant_scores_make_no_denormal_weights(self) -> None:
        # With the identity as values, the result is the weights themselves.
        keys = np.linspace(-200, -90, 128, dtype=np.float32).reshape(128, 1)
        keys[77] = 0
        inputs = [np.ones((40, 1), np.float32), keys, np.eye(128, dtype=np.float32)]
        graph = Graph()
        q, k, v = (graph.input(x.shape) for x in inputs)
        graph.returns(ops.attention(q, k, v, factor=1))
        for target in TARGETS:
            (weights,) = check(graph, inputs, Kernel(graph.text(), target))
            self.assertFalse(((weights != 0) & (weights < np.finfo(np.float32).tiny)).any())

    def test_f16_scores_beyond_f16(self) -> None:
        graph = attention([2, 70, 80], "f16", factor=1)
        q, k, v = random_inputs(graph)
        q[...], k[...] = 100, 100
        k[:, 3:, 0] = 90
        self.assertTrue(np.isfinite(check(graph, [q, k, v])[0]).all())

    def test_every_seed_of_the_maximum_is_recognised(self) -> None:
        for maximum, seed in ("maxnumf", math.nan), ("maximumf", -math.inf), ("maximumf", LOWEST):
            with self.subTest(seed=seed), tempfile.NamedTemporaryFile("w") as file:

                def normalize(x: Tensor, maximum: str = maximum, seed: float = seed) -> Tensor:
                    return ops.spelled_softmax(x, maximum, seed)

                graph = attention([2, 50, 16], normalize=normalize)
                check(graph)
                print(graph.text(), file=file, flush=True)
                formed = run_tool("braid-opt", "--braid-form-chains", file.name)
                self.assertEqual(formed.count("braid.chain"), 1)
                self.assertEqual(formed.count("braid.softmax"), 1)


class Calls(unittest.TestCase):
    graph = attention([4, 200, 64])
    kernel: Kernel

    @classmethod
    def setUpClass(cls) -> None:
        cls.kernel = Kernel(cls.graph.text())

    def test_old_contents_of_buffers_are_never_read(self) -> None:
        call = self.kernel.bind(random_inputs(self.graph), threads=2)
        results = []
        for byte in 0x00, 0xFF:
            call.outputs[0].view(np.uint8).fill(byte)
            call.scratch.fill(byte)
            results.append(call()[0].copy())
        self.assertTrue(np.isfinite(results[1]).all())
        np.testing.assert_array_equal(results[0], results[1])

    def test_one_array_as_every_operand(self) -> None:
        x = random_inputs(self.graph)[0]
        before = x.copy()
        (result,) = self.kernel.bind([x, x, x])()
        np.testing.assert_allclose(result, self.graph.evaluate([x, x, x])[0], atol=1e-4)
        np.testing.assert_array_equal(x, before)

    def test_strided_and_unaligned_operands(self) -> None:
        q, k, v = random_inputs(self.graph)
        unaligned = np.frombuffer(b"\0" + v.tobytes(), np.float32, offset=1).reshape(v.shape)
        inputs = [np.asfortranarray(q), k[:, ::-1], unaligned]
        (result,) = self.kernel.bind(inputs)()
        np.testing.assert_allclose(result, self.graph.evaluate(inputs)[0], atol=1e-4)

    def test_call_in_a_child_forked_after_a_threaded_call(self) -> None:
        call = self.kernel.bind(random_inputs(self.graph), threads=2)
        expected = call()[0].copy()
        call.outputs[0].fill(np.nan)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: np.testing.assert_allclose(call()[0], expected, atol=1e-5), daemon=True
        )
        child.start()
        child.join(timeout=60)
        self.assertEqual(child.exitcode, 0)


if __name__ == "__main__":
    unittest.main()
