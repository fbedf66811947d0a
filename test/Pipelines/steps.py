# RUN: %python %s
"""The IR after any step prints, parses and runs: in Braid, and by way of upstream's dialects."""

import re
import subprocess
import unittest
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from braid_testing import ops
from braid_testing.elements import Array
from braid_testing.graph import Graph, tensor_type
from braid_testing.harness import check, random_inputs
from braid_testing.kernel import Kernel

STEPS = [
    "--braid-attach-target",
    "--braid-form-chains",
    "--braid-plan",
    "--braid-tile",
    "--braid-select-ukernels",
    "--braid-expand-ukernels",
]

UPSTREAM_LOWERING = [
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--buffer-deallocation-pipeline",
    "--convert-bufferization-to-memref",
    "--convert-linalg-to-loops",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--lower-vector-mask",
    "--convert-vector-to-scf",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-vector-to-llvm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def pipe(text: str, *command: str) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def after_each_step(graph: Graph) -> Iterator[tuple[str, str]]:
    text = pipe(graph.text(), "braid-opt")
    yield "source", text
    for step in STEPS:
        text = pipe(text, "braid-opt", step)
        yield step, text


def run_upstream(module: str, graph: Graph, inputs: list[Array]) -> Array:
    """Calls `main`, by its original signature, with nothing of Braid's."""
    lines = ["func.func private @printMemrefF32(tensor<*xf32>)", "func.func @test() {"]
    for tensor, array in zip(graph.inputs, inputs, strict=True):
        static = tensor_type(array.shape, tensor.element)
        lines += [
            f'{tensor.name}s = arith.constant dense<"0x{array.tobytes().hex()}"> : {static}',
            f"{tensor.name} = tensor.cast {tensor.name}s : {static} to {tensor.type}",
        ]
    names, types = (
        ", ".join(x) for x in zip(*((x.name, x.type) for x in graph.inputs), strict=True)
    )
    lines += [
        f"%result = call @main({names}) : ({types}) -> {graph.results[0].type}",
        f"%any = tensor.cast %result : {graph.results[0].type} to tensor<*xf32>",
        "call @printMemrefF32(%any) : (tensor<*xf32>) -> ()",
        "return } }",
    ]
    lowered = pipe(module.rstrip()[:-1] + "\n".join(lines), "mlir-opt", *UPSTREAM_LOWERING)
    folder = Path(pipe("", "llvm-config", "--libdir").strip())
    libraries = f"{folder}/libmlir_runner_utils.so,{folder}/libmlir_c_runner_utils.so"
    printed = pipe(
        lowered, "mlir-runner", "-e=test", "-entry-point-result=void", f"-shared-libs={libraries}"
    )
    return np.array(re.findall(r"[^][,\s]+", printed.split("data =")[1]), float)


class Steps(unittest.TestCase):
    def check_every_step(self, graph: Graph, inputs: list[Array]) -> None:
        expected = graph.evaluate(inputs)[0].ravel()
        exported = set()
        for step, text in after_each_step(graph):
            with self.subTest(step):
                check(graph, inputs, Kernel(text))
                for way_out in "--braid-to-linalg", "--braid-to-vector":
                    module = pipe(text, "braid-opt", way_out)
                    self.assertNotIn("braid", module)
                    self.assertTrue(way_out == "--braid-to-linalg" or "vector.fma" in module)
                    if module not in exported:
                        exported.add(module)
                        actual = run_upstream(module, graph, inputs)
                        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)

    def test_dynamic_causal_attention_and_a_norm(self) -> None:
        graph = Graph()
        q, k, v = (graph.input([2, None, 20]) for _ in range(3))
        attended = ops.attention(q, k, v, mask=lambda x: ops.band_mask(x, None, 0))
        graph.returns(ops.rms_norm(attended, graph.input([20])))
        self.check_every_step(graph, random_inputs(graph, [(2, 37, 20)] * 3 + [(20,)]))

    def test_padded_convolutions_with_constant_weights(self) -> None:
        random = np.random.default_rng(0)
        graph = Graph()
        x = graph.input([1, 9, 7, 5])
        for shape in (3, 3, 5, 19), (1, 1, 19, 6):
            weights = graph.constant(random.standard_normal(shape) / 4)
            x = ops.gelu(ops.conv(x, weights, "nhwc", padding=shape[0] // 2))
        self.check_every_step(graph.returns(x), random_inputs(graph))

    def test_bf16_leaves_no_intrinsic_behind(self) -> None:
        graph = Graph()
        a, b = graph.input([50, 20], "bf16"), graph.input([20, 19], "bf16")
        text = graph.returns(ops.einsum("mk,kn->mn", a, b)).text()
        self.assertNotIn("llvm.", pipe(text, "braid-opt", "--braid-to-vector=target=znver4"))
        self.assertIn("dpbf16ps", pipe(text, "braid-opt", "--braid-cpu-pipeline=target=znver4"))

    def test_a_slice_with_gaps_into_a_product(self) -> None:
        graph = Graph()
        whole, part = (graph.input([None] * 3) for _ in range(2))
        graph.returns(ops.einsum("bmk,kn->bmn", ops.corner(whole, part), graph.input([None, 19])))
        self.check_every_step(graph, random_inputs(graph, [(4, 9, 11), (3, 5, 7), (7, 19)]))

    def test_a_slice_with_gaps_as_the_result(self) -> None:
        graph = Graph()
        whole, part = (graph.input([None] * 2) for _ in range(2))
        graph.returns(ops.corner(ops.relu(whole), part))
        check(graph, random_inputs(graph, [(9, 11), (5, 7)]))


if __name__ == "__main__":
    unittest.main()
