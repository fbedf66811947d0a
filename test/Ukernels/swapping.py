# RUN: %cc -O1 -fPIC -I%braid_source/include %S/Inputs/counted.c -shared -o %t.so
# RUN: %cc -O1 -fPIC -I%braid_source/include %S/Inputs/counted.c -c -o %t.o
# RUN: %if clang %{ %cc -O1 -I%braid_source/include %S/Inputs/counted.c -c -emit-llvm -o %t.bc %}
# RUN: %python %s %t %braid_libs/ToyProvider.so
"""A user's function, or a plugin's provider, takes the place of the generated micro kernel."""

import ctypes
import itertools
import sys
import unittest
from pathlib import Path

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import check, random_inputs
from braid_testing.kernel import BraidError, Kernel, run_tool
from braid_testing.random_chains import make_sample

STEM, PLUGIN = sys.argv[1:]
LIBRARY = ctypes.CDLL(f"{STEM}.so")
SWAP = "--provider=call:counted"


def calls():
    return [ctypes.c_long.in_dll(LIBRARY, name).value for name in ("taken", "declined")]


def products(*sizes, element="f32"):
    graph = Graph()
    x = graph.input(sizes[:2], element)
    for shape in itertools.pairwise(sizes[1:]):
        x = ops.einsum("mk,kn->mn", x, graph.input(shape, element))
    return graph.returns(x)


def attention():
    graph = Graph()
    q, k, v = (graph.input((2, length, 24)) for length in (70, 301, 301))
    return graph.returns(ops.attention(q, k, v, 0.2))


def convolution():
    graph = Graph()
    x = ops.conv(graph.input((1, 9, 11, 5)), graph.input((3, 3, 5, 19)), "nhwc", 1, padding=1)
    return graph.returns(ops.relu(x))


class Function(unittest.TestCase):
    def test_every_kind_of_product_calls_it(self):
        for graph in products(37, 29, 53), products(40, 300, 1), attention(), convolution():
            kernel, before = Kernel(graph.text(), options=[SWAP, f"--link={STEM}.so"]), calls()
            for _ in range(2):
                check(graph, kernel=kernel)
            self.assertTrue(all(x > y for x, y in zip(calls(), before, strict=True)))

    def test_random_chains_and_schedules(self):
        for seed, family in enumerate(["attention", "mlp", "convolutions"] * 3):
            sample = make_sample(family, seed)
            passes = ["--braid-form-chains", f"--braid-plan=random-seed={seed + 1}"]
            kernel = Kernel(sample.graph.text(), passes=passes, options=[SWAP, f"--link={STEM}.so"])
            check(sample.graph, random_inputs(sample.graph, sample.shapes, seed), kernel)

    def test_empty_blocks_never_reach_it(self):
        graph = products(None, None, None)
        kernel = Kernel(graph.text(), options=[SWAP, f"--link={STEM}.so"])
        for m, k, n in (0, 3, 4), (3, 0, 4), (3, 4, 0), (3, 4, 5):
            check(graph, random_inputs(graph, [(m, k), (k, n)]), kernel)

    def test_object_and_bitcode(self):
        graph, before = attention(), calls()
        for path in filter(Path.exists, (Path(f"{STEM}.o"), Path(f"{STEM}.bc"))):
            check(graph, kernel=Kernel(graph.text(), options=[SWAP, f"--link={path}"]))
        # Each has its own copy, whatever else the process has loaded.
        self.assertEqual(calls(), before)

    def test_attribute_on_one_op(self):
        graph = products(8, 16, 24, 32)
        marked = graph.text().replace(
            "{indexing_maps", '{braid.provider = #braid.call<"counted">, indexing_maps', 1
        )
        self.assertNotEqual(marked, graph.text())
        Path(f"{STEM}.mlir").write_text(marked)
        code = run_tool("braid-opt", f"{STEM}.mlir", "--braid-to-vector")
        self.assertEqual(code.count("llvm.call @counted"), 1)
        before = calls()
        check(graph, kernel=Kernel(marked, options=[f"--link={STEM}.so"]))
        self.assertGreater(sum(calls()), sum(before))

    def test_mistakes(self):
        source = Path(f"{STEM}.mistakes.mlir")
        source.write_text(products(8, 16, 24).text())
        for options, message in [
            ([SWAP], "counted"),
            ([SWAP, f"--link={source}"], "not an object, a shared library or LLVM bitcode"),
            ([SWAP, f"--link={STEM}.missing"], "No such file"),
            (["--provider=call:other", f"--link={STEM}.o"], "other"),
            (["--provider=fastest"], "unknown provider 'fastest'"),
        ]:
            with self.assertRaisesRegex(BraidError, f"(?s)status 1:.*{message}"):
                run_tool("braid-run", source, *options)


@unittest.skipUnless(Path(PLUGIN).exists(), "MLIR is linked statically")
class Plugin(unittest.TestCase):
    def test_provider_from_outside(self):
        passes = [f"--load-dialect-plugin={PLUGIN}", "--braid-form-chains", "--braid-plan"]
        passes += ["--braid-tile", "--braid-select-ukernels"]
        passes += ["--braid-expand-ukernels=provider=#toy.contract"]
        # It declines the softmax, which goes to the default provider.
        for graph, taken in (products(37, 29, 53), "linalg.contract"), (attention(), "vector.fma"):
            source = Path(f"{STEM}.toy.mlir")
            source.write_text(graph.text())
            self.assertIn(taken, run_tool("braid-opt", source, "--braid-attach-target", *passes))
            check(graph, kernel=Kernel(source, passes=passes))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
