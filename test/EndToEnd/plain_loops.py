# RUN: %python %s
"""Loops that Braid passes through, and that LLVM's vectoriser then sees."""

import itertools
import unittest

import numpy as np

from braid_testing.elements import STORAGE
from braid_testing.harness import TARGETS, check_call
from braid_testing.kernel import Kernel
from braid_testing.ops import REDUCERS

LENGTHS = [*range(1, 20), 31, 37, 67]
OPERATIONS = ["maxnumf", "minnumf", "maximumf", "minimumf", "addf"]


def reduce_rows(operation, length, element):
    matrix, vector = f"tensor<?x{length}x{element}>", f"tensor<?x{element}>"
    return f"""
      func.func @of{length}(%x: {matrix}, %seeds: {vector}) -> {vector} {{
        %zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %length = arith.constant {length} : index
        %rows = tensor.dim %x, %zero : {matrix}
        %all = scf.for %i = %zero to %rows step %one iter_args(%y = %seeds) -> {vector} {{
          %seed = tensor.extract %y[%i] : {vector}
          %last = scf.for %j = %zero to %length step %one iter_args(%a = %seed) -> {element} {{
            %b = tensor.extract %x[%i, %j] : {matrix}
            %next = arith.{operation} %a, %b : {element}
            scf.yield %next : {element}
          }}
          %updated = tensor.insert %last into %y[%i] : {vector}
          scf.yield %updated : {vector}
        }}
        return %all : {vector}
      }}"""


class Reductions(unittest.TestCase):
    def test_every_element_of_a_fixed_length_counts(self):
        for target, element, operation in itertools.product(TARGETS, ["f32", "f64"], OPERATIONS):
            kernel = Kernel("".join(reduce_rows(operation, n, element) for n in LENGTHS), target)
            for length in LENGTHS:
                # Each position holds the extreme of some row, alone or beside a NaN.
                peaks = np.eye(length, dtype=STORAGE[element])
                gaps = np.where(np.roll(peaks, 1, 1), np.nan, peaks)
                x = np.concatenate([peaks, -peaks, gaps, -gaps])
                seeds = np.zeros(len(x), x.dtype)
                expected = REDUCERS[operation].reduce(x, 1, initial=0)
                with self.subTest(target=target, element=element, op=operation, length=length):
                    check_call(kernel, [x, seeds], [expected], [element], 0, f"of{length}")


if __name__ == "__main__":
    unittest.main()
