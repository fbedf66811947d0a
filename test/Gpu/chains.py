# RUN: %on_sm_80 %python %s
# RUN: %on_sm_90a %python %s
"""Seeded random chains against NumPy, with sizes that suit tensor cores more often than not."""

import unittest

from braid_testing.random_chains import check_seed


class Chains(unittest.TestCase):
    def check(self, family, count):
        for seed in range(count):
            check_seed(family, seed, random_schedule=seed % 3 == 2)

    def test_attention(self):
        self.check("attention", 8)

    def test_mlp(self):
        self.check("mlp", 6)

    def test_convolutions(self):
        self.check("convolutions", 6)


if __name__ == "__main__":
    unittest.main()
