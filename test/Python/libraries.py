# RUN: %python %s
"""Functions that are exported with their weights, and called from Python and from C."""

import contextlib
import os
import pickle
import platform
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
from helpers import assert_close, normal

import braid

X, UP, BIAS, DOWN = normal(5, 70), normal(70, 300), normal(300), normal(300, 9)


@braid.jit(dynamic={"x": [0]})
def layer(x, up, bias, down):
    return braid.relu(x @ up + bias) @ down


def expect(x, up=UP):
    return np.maximum(x @ up + BIAS, 0) @ DOWN


BOUND = layer.bind(up=UP, bias=BIAS, down=DOWN)


class Libraries(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.path = self.folder / "a layer, saved.so"

    def test_serves_all_sizes(self):
        BOUND.export(self.path, X)
        kernel = braid.load(self.path, threads=2)
        for x in X, normal(1, 70), normal(131, 70), normal(0, 70):
            assert_close(kernel(x), expect(x))
        assert_close(pickle.loads(pickle.dumps(kernel))(x=X), expect(X))
        with self.assertRaisesRegex(ValueError, "dimension 1 of argument 'x' is 3"):
            kernel(normal(5, 3))
        self.assertIn('?x70xf32, "x"', self.path.with_suffix(".h").read_text())

    def test_holds_each_weight_once_and_packed(self):
        weight = normal(1024, 1024)
        braid.jit(lambda x, w: x @ w.T).bind(w=weight).export(self.path, x := normal(64, 1024))
        self.assertLess(self.path.stat().st_size, 1.2 * weight.nbytes)
        with braid.profile() as profile:
            assert_close(braid.load(self.path)(x), x @ weight.T)
        self.assertNotIn("once", str(profile))

    def test_a_replaced_file_is_loaded_anew(self):
        BOUND.export(self.path, X)
        old = braid.load(self.path)
        layer.bind(up=-UP, bias=BIAS, down=DOWN).export(self.path, X)
        assert_close(braid.load(self.path)(X), expect(X, -UP))
        assert_close(old(X), expect(X))

    @unittest.skipUnless(shutil.which("strip"), "needs strip")
    def test_survives_strip(self):
        BOUND.export(self.path, X)
        subprocess.run(["strip", self.path], check=True)
        assert_close(braid.load(self.path)(X), expect(X))

    @unittest.skipUnless(platform.machine() == "x86_64", "names a CPU")
    def test_another_cpu(self):
        braid.jit(BOUND, target="haswell").export(self.path, X)
        assert_close(braid.load(self.path)(X), expect(X))

    def test_a_long_wait_shows_on_a_terminal(self):
        leader, follower = os.openpty()
        with open(follower, "w") as terminal, contextlib.redirect_stderr(terminal):
            with mock.patch.object(braid._progress, "_QUIET_SECONDS", 0):
                BOUND.export(self.path, X)
            self.assertRegex(os.read(leader, 999).decode(), r"\rbraid: .*, 0 s\r\033\[K")
        os.close(leader)

    def test_a_failure_leaves_the_files_whole(self):
        BOUND.export(self.path, X)
        before = {x: x.read_bytes() for x in self.folder.iterdir()}
        with self.assertRaisesRegex(braid.CompileError, "only code for a CPU"):
            braid.jit(BOUND, target="sm_90a").export(self.path, X)
        with self.assertRaisesRegex(OSError, "cannot write"):
            BOUND.export(self.folder / "missing" / "a.so", X)
        self.assertEqual({x: x.read_bytes() for x in self.folder.iterdir()}, before)
        self.path.with_suffix(".h").write_text("// mine")
        with self.assertRaisesRegex(OSError, "is not Braid's"):
            BOUND.export(self.path, X)

    def test_other_files_are_refused(self):
        self.path.write_text("text " * 99)
        with self.assertRaisesRegex(OSError, "saved.so"):
            braid.load(self.path)
        with self.assertRaisesRegex(ValueError, "not a library that Braid has exported"):
            braid.load(braid._native.__file__)
        with self.assertRaises(FileNotFoundError):
            braid.load(os.fspath(self.folder / "none.so"))

    def test_ir_can_hold_its_weights(self):
        assert_close(braid.compile(BOUND.mlir_with_weights(X))(X), expect(X))
        odd = {
            "flag": np.array(True),
            "scale": np.array(-2.5, np.float32),
            "keep": BIAS > 0,
            "none": normal(0),
        }
        function = braid.jit(
            lambda x, flag, scale, keep, none: braid.concat(
                [braid.where(keep & flag, x * scale, 0), none]
            )
        )
        kernel = braid.compile(function.bind(**odd).mlir_with_weights(BIAS))
        assert_close(kernel(BIAS), np.maximum(BIAS, 0) * -2.5)


if __name__ == "__main__":
    unittest.main()
