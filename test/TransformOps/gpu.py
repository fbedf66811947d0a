# RUN: %on_sm_80 %python %s
# RUN: %on_sm_90a %python %s
"""Transform scripts and --provider choose a GPU's tiles and instructions."""

import re
import unittest

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import check
from braid_testing.kernel import DEFAULT_TARGET, BraidError, Kernel
from braid_testing.scripts import schedule, scripted

# The instructions that each provider multiplies with on tensor cores.
INSTRUCTIONS = {"fma": set(), "mma": {"mma.sync"}}
if DEFAULT_TARGET == "sm_90a":
    INSTRUCTIONS["wgmma"] = {"wgmma.mma_async"}

TILE = "%work = transform.braid.tile %scheduled : (!op) -> !op"


def product():
    graph = Graph()
    a, b = graph.input((130, 96), "f16"), graph.input((96, 136), "f16")
    graph.returns(ops.einsum("mk,kn->mn", a, b))
    return graph


def attention():
    graph = Graph()
    graph.returns(ops.attention(*(graph.input((2, 150, 64), "f16") for _ in range(3)), 0.125))
    return graph


def instructions(kernel):
    return set(re.findall(r"\b(?:mma\.sync|wgmma\.mma_async)", kernel.ptx))


class Steering(unittest.TestCase):
    def test_the_option_picks_the_provider(self):
        for graph in product(), attention():
            for provider, wanted in INSTRUCTIONS.items():
                with self.subTest(provider):
                    kernel = Kernel(graph.text(), options=[f"--provider={provider}"])
                    self.assertEqual(instructions(kernel), wanted)
                    check(graph, kernel=kernel)

    def test_a_script_may_leave_the_schedule_to_the_planner(self):
        for graph in product(), attention():
            kernel = scripted(graph.text(), schedule(), TILE)
            self.assertTrue(instructions(kernel))
            check(graph, kernel=kernel)

    def test_a_script_names_the_warps(self):
        graph = attention()
        for warps in 2, 4:
            text = (
                "<parallel = [b = 1, m = 64, n = 64], products = [<nest = [k = 64], lanes = l>, "
                "<nest = [l = 32], lanes = n, "
                f"provider = #braid.mma<row_warps = {warps}, column_warps = 1, stages = 2>>]>"
            )
            kernel = scripted(graph.text(), schedule(text), TILE)
            self.assertEqual(re.findall(r"\.maxntid (\d+)", kernel.ptx), [str(32 * warps)])
            check(graph, kernel=kernel)

    def test_a_script_sets_the_provider(self):
        graph = product()
        tiles = schedule(
            "<parallel = [m = 64, n = 64], "
            "products = [<nest = [k = 32], lanes = n, provider = #braid.mma>]>"
        )
        for provider, wanted in INSTRUCTIONS.items():
            with self.subTest(provider):
                choice = f"transform.braid.set_provider #braid.{provider} for %scheduled : !op"
                kernel = scripted(graph.text(), tiles, choice, TILE)
                self.assertEqual(instructions(kernel), wanted)
                check(graph, kernel=kernel)

    def test_a_schedule_that_cannot_run_is_refused(self):
        text = (
            "<parallel = [m = 64, n = 64], products = [<nest = [k = 32], lanes = n, "
            "provider = #braid.mma<row_warps = 4, column_warps = 4>>]>"
        )
        with self.assertRaisesRegex(BraidError, f"cannot run on {DEFAULT_TARGET}: .*8 warps"):
            scripted(product().text(), schedule(text))


if __name__ == "__main__":
    unittest.main()
