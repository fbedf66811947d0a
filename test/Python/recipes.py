# RUN: %python %s
"""Runs the blocks of each section of docs/recipes.md, in a folder of its own."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest

from helpers import EXAMPLES

PAGE = (EXAMPLES.parent / "recipes.md").read_text()


class Recipes(unittest.TestCase):
    def follow(self, title, *needs):
        """Returns what the last block prints."""
        if not all(shutil.which(x) or importlib.util.find_spec(x) for x in needs):
            self.skipTest(f"needs {', '.join(needs)}")
        section = PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
        blocks = re.findall(r"^```(python|sh)\n(.*?)^```", section, re.S | re.M)
        self.assertTrue(blocks)
        with tempfile.TemporaryDirectory() as folder:
            for language, code in blocks:
                done = subprocess.run(
                    [sys.executable, "-c", code] if language == "python" else ["sh", "-ec", code],
                    cwd=folder,
                    env={**os.environ, "BRAID": str(EXAMPLES.parents[1])},
                    capture_output=True,
                    text=True,
                    check=False,
                )
                self.assertEqual(done.returncode, 0, done.stderr)
                self.assertNotIn("stays with PyTorch", done.stderr)
        return done.stdout

    def test_sentence_embeddings(self):
        self.follow("Sentence embeddings", "sentence_transformers")

    def test_warming_a_server(self):
        self.follow("Warming a server", "transformers")

    def test_shipping_to_c(self):
        printed = self.follow("Shipping to C", "transformers", "cc")
        self.assertAlmostEqual(sum(float(x) ** 2 for x in printed.split()), 1, places=4)

    def test_from_onnx(self):
        self.assertIn("softmax, product", self.follow("From ONNX", "onnx", "torch-mlir-opt"))

    def test_from_jax(self):
        self.assertIn("softmax, product", self.follow("From JAX", "jax", "torch-mlir-opt"))


if __name__ == "__main__":
    unittest.main()
