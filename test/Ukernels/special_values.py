# RUN: %python %s
"""The vector forms of exp, tanh and erf, element by element, special values included."""

import math

import numpy as np

from braid_testing.harness import TARGETS
from braid_testing.kernel import Kernel

SOURCE = """
func.func @main(%x: tensor<?x{0}>) -> (tensor<?x{0}>, tensor<?x{0}>, tensor<?x{0}>) {{
  %exp = math.exp %x : tensor<?x{0}>
  %tanh = math.tanh %x : tensor<?x{0}>
  %erf = math.erf %x : tensor<?x{0}>
  return %exp, %tanh, %erf : tensor<?x{0}>, tensor<?x{0}>, tensor<?x{0}>
}}
"""

for element, dtype in ("f32", np.float32), ("f64", np.float64):
    limits = np.finfo(dtype)
    edge = math.log(limits.max)
    sizes = [0, limits.tiny, limits.max, np.inf, np.nan, edge - 1e-3, edge + 1e-3]
    sizes = np.concatenate([sizes, np.geomspace(1e-20, 1e20, 4001), np.linspace(0, edge - 1, 9001)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    with np.errstate(over="ignore"):
        expected = [f(x.astype(float)).astype(dtype) for f in (np.exp, np.tanh)]
    expected.append(np.vectorize(math.erf)(x.astype(float)).astype(dtype))
    for target in TARGETS:
        results = Kernel(SOURCE.format(element), target).bind([x], outputs=3)()
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 8 * limits.eps, 2 * limits.tiny)
