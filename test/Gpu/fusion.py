# RUN: %on_sm_80 %python %s
# RUN: %on_sm_90a %python %s
"""Chains beyond two products are one kernel, and right under the plan and under random ones."""

import unittest

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import check
from braid_testing.kernel import Kernel
from braid_testing.scripts import schedule, scripted


def linear(graph, x, columns, element="f16"):
    return ops.einsum("mk,kn->mn", x, graph.input([x.shape[1], columns], element))


class Fusion(unittest.TestCase):
    def check(self, graph, products):
        for options in "fuse-all", "random-seed=1", "random-seed=2":
            with self.subTest(options):
                passes = ["--braid-prepare", "--braid-form-chains", f"--braid-plan={options}"]
                kernel = Kernel(graph.text(), passes=passes)
                # A random plan may split its last sum, and add the parts in a second kernel.
                most = 1 if options == "fuse-all" else 2
                self.assertLessEqual(kernel.ptx.count(".entry"), most)
                self.assertEqual("mma" in kernel.ptx, products)
                check(graph, kernel=kernel)

    def test_gated_mlp(self):
        graph = Graph()
        x = graph.input([150, 72], "f16")
        hidden = ops.multiply(ops.silu(linear(graph, x, 200)), linear(graph, x, 200))
        self.check(graph.returns(linear(graph, ops.cast(hidden, "f16"), 40)), products=True)

    def test_three_products(self):
        graph = Graph()
        x = graph.input([131, 56], "bf16")
        for columns in 88, 40, 72:
            x = ops.cast(ops.relu(linear(graph, x, columns, "bf16")), "bf16")
        self.check(graph.returns(x), products=True)

    def test_both_loop_orders(self):
        """Each tile of columns computes the intermediate again, or a block keeps it for all."""
        graph = Graph()
        hidden = ops.cast(ops.relu(linear(graph, graph.input([131, 56], "f16"), 60)), "f16")
        graph.returns(linear(graph, hidden, 104))
        for parallel, nest in ("m = 64, n = 32", "l = 64"), ("m = 64", "n = 32, l = 64"):
            text = (
                f"<parallel = [{parallel}], products = [<nest = [k = 64], lanes = l>, "
                f"<nest = [{nest}], lanes = n, provider = #braid.mma>]>"
            )
            check(graph, kernel=scripted(graph.text(), schedule(text)))

    def test_pointwise_op_on_an_operand(self):
        """The exponential of a tile's padding is not zero."""
        graph = Graph()
        x = ops.cast(ops.exp(ops.cast(graph.input([77, 104], "f16"), "f32")), "f16")
        self.check(graph.returns(linear(graph, x, 50)), products=True)

    def test_window_over_the_intermediate(self):
        for first, stride in (1, 1), (3, 2):
            graph = Graph()
            x = graph.input([2, 13, 11, 24], "f16")
            x = ops.conv(x, graph.input([first, first, 24, 32], "f16"), "nhwc", 1, first // 2)
            x = ops.cast(ops.relu(ops.add(x, graph.input([32]))), "f16")
            x = ops.conv(x, graph.input([3, 3, 32, 40], "f16"), "nhwc", stride, 1)
            self.check(graph.returns(x), products=True)

    def test_padded_window_over_an_intermediate_without_products(self):
        for height, width in (2, 12), (37, 41):
            graph = Graph()
            x = graph.input([1, height + 2, width + 2, 16])
            x = ops.tanh(ops.conv(x, graph.input([3, 3, 16, 1]), "nhwc", 1))
            x = ops.conv(x, graph.input([5, 5, 1, 1]), "nhwc", 1, padding=2)
            check(graph.returns(x))
            self.check(graph, products=False)

    def test_stages_that_order_their_rows_differently(self):
        graph = Graph()
        q, k, v = (graph.input(shape, "f16") for shape in ([21, 4, 64], [90, 64], [90, 64]))
        weights = ops.softmax(ops.scale(ops.einsum("mgk,lk->gml", q, k), 0.125))
        result = ops.einsum("gml,ln->mgn", ops.cast(weights, "f16"), v)
        self.check(graph.returns(result), products=True)


if __name__ == "__main__":
    unittest.main()
