# RUN: %python %s
"""Sums in several blocks, packed panels and pairs, shared windows, and rows across image lines."""

import itertools
import unittest

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import TARGETS, check, random_inputs
from braid_testing.scripts import schedule, scripted


def scheduled(graph, product, target):
    text = f"<products = [<{product}>]>"
    return scripted(graph.text(), schedule(text), target=target)


def layer(sizes, element="f32", weights="kn"):
    """relu(x w + skip), whose epilogue would be wrong on any sum but the whole."""
    graph, size = Graph(), dict(zip("mnk", sizes, strict=True))
    x, w = (graph.input([size[loop] for loop in loops], element) for loops in ("mk", weights))
    product = ops.einsum(f"mk,{weights}->mn", x, w)
    return graph.returns(ops.relu(ops.add(product, graph.input(sizes[:2]))))


class Blocks(unittest.TestCase):
    def test_epilogue_waits_for_the_last_block(self):
        graph = layer((13, 37, 50))
        nests = ["k = 49", "k = 16, n = 16", "k = 24, m = 5, k = 7"]
        for target, nest in itertools.product(TARGETS, nests):
            with self.subTest(target=target, nest=nest):
                check(
                    graph, kernel=scheduled(graph, f"nest = [{nest}], lanes = n, rows = m", target)
                )

    def test_sums_of_any_length(self):
        """With no block at all, the sums must still start and the epilogue run."""
        graph = layer((5, 19, None))
        for target in TARGETS:
            kernel = scheduled(graph, "nest = [k = 16, k = 6], lanes = n, rows = m", target)
            for k in 0, 1, 6, 7, 16, 17, 41:
                with self.subTest(target=target, k=k):
                    check(graph, random_inputs(graph, [(5, k), (k, 19), (5, 19)]), kernel)

    def test_packed_operands(self):
        """Blocks of 7 part the pairs of bf16, and those of 16 do not."""
        cases = [
            ("f32", "kn", "k = 16, m = 6, n = 32", "panel"),
            ("f32", "nk", "n = 48, k = 7, n = 16", "panel"),
            ("bf16", "kn", "k = 16, m = 6, n = 32", "panel"),
            ("bf16", "nk", "k = 16, n = 32", "block"),
            ("bf16", "nk", "k = 7, n = 32", "block"),
            ("bf16", "nk", "n = 48", "whole"),
        ]
        for target, (element, weights, nest, packing) in itertools.product(TARGETS, cases):
            graph = layer((14, 71, 38), element, weights)
            product = (
                f"nest = [{nest}], lanes = n, rows = m, pack_lhs = block, pack_rhs = {packing}"
            )
            with self.subTest(target=target, element=element, product=product):
                check(graph, kernel=scheduled(graph, product, target), tolerance=1e-5)

    def test_operands_that_are_fetched_ahead(self):
        """Their rows are far apart, so the sum runs in pieces with fetches between them."""
        graph = layer((1201, 259, 251))
        for target in TARGETS:
            check(graph, kernel=scheduled(graph, "nest = [k = 150], lanes = n, rows = m", target))

    def test_depthwise_windows(self):
        for size, stride, dilation in (3, 1, 1), (3, 2, 1), (5, 2, 1), (7, 1, 1), (3, 2, 2):
            graph = Graph()
            x, w = graph.input((1, 9, 23, 37)), graph.input((size, size, 37))
            with self.subTest(size=size, stride=stride, dilation=dilation):
                check(graph.returns(ops.relu(ops.conv(x, w, "nhwc", stride, size // 2, dilation))))

    def test_rows_across_lines(self):
        """The window keeps the image's two loops apart, and the product after it joins them."""
        graph = Graph()
        x, first, second = map(graph.input, [(1, 7, 5, 19), (3, 3, 19), (1, 1, 19, 50)])
        hidden = ops.relu(ops.conv(x, first, "nhwc", padding=1))
        check(graph.returns(ops.add(ops.conv(hidden, second, "nhwc"), graph.input((1, 7, 5, 50)))))


if __name__ == "__main__":
    unittest.main()
