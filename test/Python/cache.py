# RUN: %python %s
"""The cache of compiled kernels."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

from helpers import EXAMPLES, count, logged

import braid


def source(value):
    return f"func.func @f() -> i32 {{ %0 = arith.constant {value} : i32 return %0 : i32 }}"


class Cache(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.folder = self.root / "cache"
        self.enterContext(mock.patch.dict(os.environ, BRAID_CACHE_DIR=str(self.folder)))

    def compiles(self, value, **options):
        """Whether getting a kernel takes the compiler. It must be right either way."""
        with logged() as messages:
            self.assertEqual(braid.compile(source(value), **options)(), value)
        return bool(count(messages, "compiling"))

    def start(self, script):
        return subprocess.Popen([sys.executable, "-c", f"import braid, os\n{script}"])

    def test_key(self):
        self.assertEqual(
            [self.compiles(1), self.compiles(1), self.compiles(2)], [True, False, True]
        )
        self.assertTrue(self.compiles(1, threads=3))
        if os.uname().machine == "x86_64":
            self.assertTrue(self.compiles(1, target="x86-64"))
        self.addCleanup(braid._program._identify.cache_clear)
        braid._program._identify.cache_clear()
        with mock.patch.object(braid._native, "version", "99"):
            self.assertTrue(self.compiles(1))

    def test_damage(self):
        self.compiles(1)
        (entry,) = self.folder.iterdir()
        whole = entry.read_bytes()
        flipped = bytearray(whole)
        flipped[len(whole) // 2] ^= 1
        for damaged in b"", whole[:-1], flipped:
            entry.write_bytes(damaged)
            self.assertTrue(self.compiles(1))
            self.assertEqual(entry.read_bytes(), whole)

    def test_entries_that_others_could_write_are_not_run(self):
        self.compiles(1)
        (entry,) = self.folder.iterdir()
        entry.chmod(0o666)
        self.assertEqual([self.compiles(1), self.compiles(1)], [True, False])
        if os.geteuid() == 0:
            os.chown(entry, 1, 1)
        with mock.patch("os.geteuid", lambda: 2):
            self.assertTrue(self.compiles(1))

    def test_the_least_recently_used_go(self):
        self.compiles(1)
        (entry,) = self.folder.iterdir()
        os.environ["BRAID_CACHE_MIB"] = f"{2.5 * entry.stat().st_size / 2**20:f}"
        other = self.folder / "notes.program"
        other.write_bytes(bytes(10**5))
        order = [self.compiles(value) for value in (2, 1, 3, 1, 2)]
        self.assertEqual(order, [True, False, True, False, True])
        self.assertEqual(len(list(self.folder.iterdir())), 3)
        self.assertTrue(other.exists())

    def test_limit(self):
        os.environ["BRAID_CACHE_MIB"] = "0"
        self.compiles(1)
        self.assertFalse(self.folder.exists())
        os.environ["BRAID_CACHE_MIB"] = "1GB"
        self.assertRaisesRegex(ValueError, "BRAID_CACHE_MIB is '1GB'", self.compiles, 1)

    def test_concurrent_writers(self):
        # With room for one entry, each also removes what the others read and write.
        os.environ["BRAID_CACHE_MIB"] = "0.005"
        script = "\n".join(f"assert braid.compile({source(i)!r})() == {i}" for i in (1, 2, 1))
        self.assertEqual([x.wait() for x in [self.start(script) for _ in range(3)]], [0] * 3)
        self.assertEqual([x.suffix for x in self.folder.iterdir()], [".program"])

    def test_crash_while_writing(self):
        crash = f"os.replace = lambda *_: os.kill(os.getpid(), 9)\nbraid.compile({source(1)!r})"
        self.assertEqual(self.start(crash).wait(), -signal.SIGKILL)
        (partial,) = self.folder.iterdir()
        os.utime(partial, (0, 0))
        self.assertTrue(self.compiles(1))
        self.assertEqual([x.suffix for x in self.folder.iterdir()], [".program"])

    def test_the_compiler_ends_with_python(self):
        def state(process):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0]
            return "Z"

        def wait_for(condition):
            deadline = time.monotonic() + 60
            while not (result := condition()):
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.002)
            return result

        script = f"braid.compile({str(EXAMPLES / 'encoder_layer.mlir')!r})"
        for ending in signal.SIGTERM, signal.SIGKILL:
            python = self.start(script)
            children = Path(f"/proc/{python.pid}/task/{python.pid}/children")
            compiler = int(wait_for(children.read_text))
            # It moves its output once it has started. Stopped, it cannot end by finishing.
            files = Path(f"/proc/{compiler}/fd")
            wait_for(
                lambda files=files: (files / "1").samefile(files / "2") and (files / "3").is_fifo()
            )
            os.kill(compiler, signal.SIGSTOP)
            python.send_signal(ending)
            python.wait()
            wait_for(lambda compiler=compiler: state(compiler) == "Z")

    def test_home(self):
        del os.environ["BRAID_CACHE_DIR"]
        os.environ.update(HOME=str(self.root), XDG_CACHE_HOME="")
        self.compiles(1)
        self.assertEqual(len(list(self.root.glob(".cache/braid/*"))), 1)

        # Permissions would not stop root, but nobody can make a folder inside a file.
        os.environ["HOME"] = __file__
        self.assertEqual([self.compiles(1), self.compiles(1)], [True, True])

    def test_read_only_cache_is_still_read(self):
        self.compiles(1)
        refuse = mock.Mock(side_effect=PermissionError)
        with mock.patch("os.utime", refuse), mock.patch("tempfile.mkstemp", refuse):
            self.assertEqual([self.compiles(1), self.compiles(2)], [False, True])
        self.assertEqual(refuse.call_count, 2)


if __name__ == "__main__":
    unittest.main()
