# RUN: %measured %python %s
"""Bound weights have one packed copy, however many kernels read them."""

import functools
import gc
import threading
import unittest

import numpy as np
from helpers import assert_close, normal, resident_bytes

import braid

ROWS = 1, 3, 24, 50, 200


def linear(x, w):
    return x @ w.T


class Weights(unittest.TestCase):
    def setUp(self):
        # The allocator takes an array of this size from the system, and gives it back.
        self.w = normal(4096, 2304)

    def check(self, kernel_for):
        inputs = [normal(rows, 2304) for rows in ROWS]
        expected = [x @ self.w.T for x in inputs]
        gc.collect()
        before = resident_bytes()
        kernels = [kernel_for(x) for x in inputs]
        for kernel, x, y in list(zip(kernels, inputs, expected, strict=True)) * 2:
            assert_close(kernel(x), y)
        # One copy keeps the values from later changes, and one is packed.
        self.assertLess(resident_bytes() - before, 2.7 * self.w.nbytes)
        return before

    def test_function(self):
        bind = functools.cache(lambda: braid.jit(linear).bind(w=self.w))
        self.check(lambda _: bind())

    def test_kernels_that_are_bound_one_by_one(self):
        before = self.check(lambda x: braid.jit(linear).compile(x, self.w).bind(w=self.w))
        gc.collect()
        self.assertLess(resident_bytes() - before, 0.7 * self.w.nbytes)

    def test_array_that_a_function_reads_from_outside(self):
        function = braid.jit(lambda x: x @ braid.constant(self.w).T)
        self.check(lambda _: function)

    def test_only_what_is_equal_is_shared(self):
        x, w, v = normal(40, 96), normal(96, 96), normal(96, 96)
        functions = [
            lambda x, w, v: x @ w,
            lambda x, w, v: x @ w.T,
            lambda x, w, v: x @ v + 2 * (x @ w),
            lambda x, w, v: x @ (w * 2),
            lambda x, w, v: x @ (w * 3),
            lambda x, w, v: x @ (w - v),
            lambda x, w, v: x @ (v - w),
            lambda x, w, v: x @ (w - w),
            lambda x, w, v: x[:, :48] @ w[:48],
            lambda x, w, v: x[:, :48] @ w[48:],
        ]
        cases = [(f, braid.jit(f).bind(w=w, v=v), w.copy()) for f in functions]
        w[5, 7] += 9
        cases.append((functions[0], braid.jit(functions[0]).bind(w=w, v=v), w))
        for function, bound, own in cases * 2:
            assert_close(bound(x), function(x, own, v))

    def test_a_kernel_runs_while_another_fills_what_they_share(self):
        def function(x, w):
            return x @ (w - w.mean(0)) + (w * w).sum(0)

        x, w = normal(8, 700), normal(700, 300)
        kernel = braid.jit(function).compile(x, w)
        first = kernel.bind(w=w)
        expected, done, wrong = first(x), threading.Event(), []
        assert_close(expected, function(x, w))

        def call():
            while not done.is_set():
                wrong.append(not np.array_equal(first(x), expected))

        thread = threading.Thread(target=call)
        thread.start()
        try:
            for _ in range(30):
                kernel.bind(w=w)(x)
        finally:
            done.set()
            thread.join()
        self.assertFalse(any(wrong))


if __name__ == "__main__":
    unittest.main()
