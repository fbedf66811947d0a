# RUN: %python %s
"""The profile of kernels that Python calls."""

import json
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from helpers import normal

import braid

TWICE = r"""
func.func @twice(%x: tensor<40x40xf32>) -> tensor<40x40xf32> {
  %zero = arith.constant dense<0.0> : tensor<40x40xf32>
  %y = linalg.matmul ins(%x, %x : tensor<40x40xf32>, tensor<40x40xf32>)
      outs(%zero : tensor<40x40xf32>) -> tensor<40x40xf32> loc("a \"first\"\n\FF\1B")
  %z = linalg.matmul ins(%y, %y : tensor<40x40xf32>, tensor<40x40xf32>)
      outs(%zero : tensor<40x40xf32>) -> tensor<40x40xf32> loc("second"("model.py":7:3))
  return %z : tensor<40x40xf32>
}
"""


class Profiles(unittest.TestCase):
    def test_equal_kernels_keep_their_sources(self):
        kernel, x = braid.compile(TWICE, threads=1), normal(40, 40)
        expected = kernel(x)
        with braid.profile() as profile:
            for _ in range(3):
                np.testing.assert_array_equal(kernel(x), expected)
        kernel(x)
        del kernel
        first, second = profile.rows
        self.assertEqual(first.source, 'a "first"\n\ufffd\x1b')
        self.assertEqual(second.source, "second at model.py:7:3")
        for row in first, second:
            self.assertEqual((row.runs, row.flops, row.bytes), (3, 2 * 40**3, 2 * 4 * 40**2))
            self.assertAlmostEqual(row.gflops, 1e-9 * row.flops / row.seconds)
            self.assertAlmostEqual(row.roofline, row.roof_seconds / row.seconds)
            self.assertLess(row.roof_seconds, row.predicted_seconds)
        self.assertLess(first.total_seconds + second.total_seconds, profile.seconds)
        self.assertEqual(len(str(profile).splitlines()), 5)
        self.assertNotIn("\x1b", str(profile))

        with tempfile.TemporaryDirectory() as folder:
            profile.save_trace(Path(folder, "trace.json"))
            events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
        self.assertEqual([x["name"] for x in events], ["call", first.source, second.source] * 3)

    def test_dynamic_sizes_and_packed_weights(self):
        layer = braid.jit(lambda x, w: x @ w.T, dynamic={"x": [0]}).bind(w=normal(200, 96))
        with braid.profile() as profile:
            for rows in 700, 3, 700:
                layer(normal(rows, 96))
        found = [(x.flops, x.runs) for x in profile.rows if x.flops]
        self.assertEqual(found, [(2 * 700 * 200 * 96, 2), (2 * 3 * 200 * 96, 1)])
        self.assertEqual({x.runs for x in profile.rows if x.once}, {1})

    def test_a_ragged_kernel_has_only_its_time(self):
        rows = braid.Ragged(normal(30, 2, 16), np.array([0, 7, 30]))
        with braid.profile() as profile:
            braid.attention(rows, rows, rows)
        (row,) = (x for x in profile.rows if "softmax" in x.kind)
        self.assertEqual((row.flops, row.roofline), (None, None))
        self.assertGreater(row.seconds, 0)

    def test_threads_and_nested_blocks(self):
        kernel, x = braid.compile(TWICE, threads=1), normal(40, 40)
        with braid.profile() as outer, ThreadPoolExecutor(4) as pool:
            with braid.profile() as inner:
                self.assertIn("no calls", str(inner))
                kernel(x)
            list(pool.map(kernel, [x] * 200))
        self.assertEqual([x.runs for x in inner.rows + outer.rows], [1, 1, 200, 200])


if __name__ == "__main__":
    unittest.main()
