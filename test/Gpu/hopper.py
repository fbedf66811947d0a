# RUN: %on_sm_90a %python %s
"""What only sm_90a has: each feature shows in the PTX, and gives the right result."""

import functools
import re
import unittest

from braid_testing import ops, ragged
from braid_testing.graph import Graph
from braid_testing.harness import check, random_inputs
from braid_testing.kernel import Kernel
from braid_testing.scripts import schedule, scripted


def scheduled(graph, parallel, products):
    text = f"<parallel = [{parallel}], products = [{products}]>"
    return scripted(graph.text(), schedule(text))


def layer(rows, settings, tile="m = 64, n = 64"):
    graph = Graph()
    x = ops.einsum("mk,kn->mn", graph.input([rows, 200], "f16"), graph.input([200, 328], "f16"))
    graph.returns(ops.cast(ops.gelu(ops.add(x, graph.input([328]))), "f16"))
    product = f"<nest = [k = 64], lanes = n, provider = #braid.wgmma<{settings}>>"
    return graph, scheduled(graph, tile, product)


def attention(shape, step, settings, *mask):
    graph = Graph()
    graph.returns(ops.attention(*(graph.input(shape, "f16") for _ in range(3)), 0.125, *mask))
    head = -(-shape[-1] // 16) * 16
    products = (
        f"<nest = [k = {head}], lanes = l>, "
        f"<nest = [l = {step}], lanes = n, provider = #braid.wgmma<{settings}>>"
    )
    return graph, scheduled(graph, f"b = 1, m = 128, n = {head}", products)


def shapes_of(kernel):
    return set(re.findall(r"m64n(\d+)k16", kernel.ptx))


class Hopper(unittest.TestCase):
    def test_clusters_share_their_copies(self):
        for graph, kernel in (
            layer(500, "stages = 3, cluster = 2", "m = 128, n = 128"),
            attention([3, 250, 64], 64, "stages = 2, cluster = 2"),
        ):
            self.assertIn("multicast::cluster", kernel.ptx)
            check(graph, kernel=kernel)

    def test_warpgroups_alternate_and_store_through_the_copy_engine(self):
        for rows, cluster in (2, 1), (430, 1), (500, 2):
            graph, kernel = layer(rows, f"groups = 1, cluster = {cluster}, alternate = true")
            self.assertRegex(kernel.ptx, r"cp\.async\.bulk\.tensor\.\dd\.global")
            self.assertNotIn("div.rn", kernel.ptx)
            check(graph, kernel=kernel)

    def test_steps_of_176_for_heads_of_128(self):
        graph, kernel = attention([2, 400, 128], 176, "stages = 2")
        self.assertEqual(shapes_of(kernel), {"128", "176"})
        check(graph, kernel=kernel)

    def test_heads_are_padded_to_sixteen(self):
        for head, padded in (72, "80"), (96, "96"):
            graph, kernel = attention([2, 150, head], 64, "stages = 2")
            self.assertEqual(shapes_of(kernel), {"64", padded})
            check(graph, kernel=kernel)

    def test_bands_of_every_kind(self):
        for band in (None, 0), (70, 3), (0, 200):
            mask = functools.partial(ops.band_mask, behind=band[0], ahead=band[1])
            graph, kernel = attention([3, 300, 64], 64, "stages = 2", mask)
            check(graph, kernel=kernel)

    def test_ragged_items_are_dealt_from_a_counter(self):
        kernel = Kernel(ragged.map_text(ragged.attention("f16", heads=2)))
        attends = next(x for x in kernel.ptx.split(".entry") if "wgmma" in x)
        self.assertIn("atom.", attends)

    def test_wgmma_takes_rows_of_any_length(self):
        graph = Graph()
        a, b = graph.input([None, None], "f16"), graph.input([None, None], "f16")
        graph.returns(ops.einsum("mk,kn->mn", a, b))
        kernel = Kernel(graph.text(), options=["--provider=wgmma"])
        self.assertTrue(shapes_of(kernel))
        for m, k, n in (70, 131, 67), (130, 128, 72):
            check(graph, random_inputs(graph, [(m, k), (k, n)]), kernel)

    def test_wgmma_takes_convolutions(self):
        for stride in 1, 2:
            graph = Graph()
            image, weights = graph.input([2, 15, 14, 72], "f16"), graph.input([3, 3, 72, 40], "f16")
            graph.returns(ops.conv(image, weights, "nhwc", stride, padding=1))
            kernel = Kernel(graph.text(), options=["--provider=wgmma"])
            self.assertTrue(shapes_of(kernel))
            check(graph, kernel=kernel)


if __name__ == "__main__":
    unittest.main()
