# RUN: %on_sm_80 %python %s
# RUN: %on_sm_90a %python %s
"""What the runtime does about operands, streams, graphs, threads and contexts."""

import ctypes
import functools
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from braid_testing import cuda, ops
from braid_testing.graph import Graph
from braid_testing.harness import random_inputs
from braid_testing.kernel import BraidError, GpuCall, Kernel

# It has a constant to upload, and an intermediate that needs scratch.
GRAPH = Graph()
q, k, v = (GRAPH.input([2, 70, 64], "f16") for _ in range(3))
weights = GRAPH.constant(np.arange(70 * 8).reshape(70, 8) % 5 / 8, "f16")
GRAPH.returns(ops.einsum("bmn,mo->bno", ops.attention(q, k, v), weights))
compiled = functools.cache(lambda: Kernel(GRAPH.text()))


class Calls(unittest.TestCase):
    def expect(self, results, inputs):
        np.testing.assert_allclose(results[0], GRAPH.evaluate(inputs)[0], atol=1e-2)

    def test_one_array_as_every_operand(self):
        inputs = random_inputs(GRAPH)[:1] * 3
        self.expect(compiled().bind(inputs)(), inputs)

    def test_strided_and_unaligned_operands(self):
        q, k, v = random_inputs(GRAPH)
        unaligned = np.frombuffer(b"\0" + v.tobytes(), np.float16, offset=1).reshape(v.shape)
        spaced = np.full((2, 64, 16), 7, np.float32)
        for inputs in (
            [np.asfortranarray(q), k[:, ::-1], unaligned],
            [np.broadcast_to(q[0], q.shape), np.tile(k, 2)[..., 4:68], v[..., ::-1]],
        ):
            self.expect(compiled().bind(inputs, outputs=[spaced[..., ::2]])(), inputs)
            self.assertTrue((spaced[..., 1::2] == 7).all())

    def test_the_first_call_can_be_captured(self):
        for own_scratch in False, True:
            inputs, stream = random_inputs(GRAPH), cuda.create_stream()
            inputs[0] = np.asfortranarray(inputs[0])
            call = Kernel(GRAPH.text()).bind(inputs)
            if own_scratch:
                call.use_own_scratch()
            with cuda.capture(stream) as replay:
                call.queue(stream)
            for _ in range(2):
                inputs[2] += 1
                call.upload()
                replay()
                np.testing.assert_allclose(call.download()[0], GRAPH.evaluate(inputs)[0], 2e-3)

    def test_threads_with_streams_and_no_current_context(self):
        kernel = Kernel(GRAPH.text())
        calls = [kernel.bind(random_inputs(GRAPH, seed=seed)) for seed in range(4)]
        for call in calls:
            call.use_own_scratch()
            call.upload()
        with ThreadPoolExecutor(len(calls)) as pool:
            list(pool.map(GpuCall.queue, calls, [cuda.create_stream() for _ in calls]))
        for call in calls:
            self.expect(call.download(), call.inputs)

    def test_a_function_without_checks_clears_the_status_record(self):
        inputs = random_inputs(GRAPH)
        call = compiled().bind(inputs)
        call.use_status_record()
        self.expect(call(), inputs)
        call.read_status()

    def test_a_second_context(self):
        inputs = random_inputs(GRAPH)
        self.expect(compiled().bind(inputs)(), inputs)
        cuda.query("cuCtxCreate_v2", 0, 0)
        try:
            self.expect(compiled().bind(inputs)(), inputs)
        finally:
            cuda.call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))

    def test_an_array_on_the_host_is_refused(self):
        class Careless(GpuCall):
            def _place(self, array):
                return array.ctypes.data if array is self.inputs[1] else super()._place(array)

        call = Careless(compiled()._library, "main", random_inputs(GRAPH), 1)
        self.assertRaisesRegex(BraidError, "input 1 is not in a GPU's memory", call.queue)

    def test_scalars_and_arrays_of_rank_0(self):
        source = """func.func @main(%x: tensor<5xf32>, %a: f32, %b: tensor<f32>) -> tensor<5xf32> {
          %as = linalg.fill ins(%a : f32) outs(%x : tensor<5xf32>) -> tensor<5xf32>
          %bs = linalg.broadcast ins(%b : tensor<f32>) outs(%x : tensor<5xf32>) dimensions = [0]
          %y = math.fma %x, %as, %bs : tensor<5xf32>
          return %y : tensor<5xf32>
        }"""
        inputs = [np.array(x, np.float32) for x in (range(5), 3, 0.5)]
        self.assertEqual(Kernel(source).bind(inputs)()[0].tolist(), [0.5, 3.5, 6.5, 9.5, 12.5])


if __name__ == "__main__":
    unittest.main()
