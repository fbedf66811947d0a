# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""braid-tune and its records. No test here depends on which schedule is faster."""

import json
import re
import subprocess
import time
import unittest
from pathlib import Path

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import check
from braid_testing.kernel import BraidError, Kernel, run_tool


def product(name, m, k, n):
    graph = Graph()
    graph.returns(ops.einsum("mk,kn->mn", graph.input((m, k)), graph.input((k, n))))
    Path(name).write_text(graph.text())
    return graph


def records(name):
    return json.loads(Path(name).read_text())["records"]


def explain(source, name, threads=1):
    command = ["braid-run", source, f"--records={name}", f"--threads={threads}", "--explain"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


class Tune(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.graph = product("a.mlir", 70, 90, 110)
        command = ["braid-tune", "a.mlir", "-o", "a.json", "--threads=1", "--percent=4"]
        cls.done = subprocess.run(command, capture_output=True, text=True, check=True)
        cls.text = Path("a.json").read_text()

    def test_measures_its_share_and_shows_progress(self):
        (record,) = records("a.json")
        self.assertGreater(record["measured"], 1)
        self.assertLessEqual(record["measured"], record["candidates"] * 0.04)
        self.assertRegex(self.done.stderr, r"\[#* *\] 1 of \d+ schedules")
        self.assertIn(record["schedule"], self.done.stdout)
        self.assertEqual(json.loads(self.text)["braid_records_version"], 1)

    def test_planner_obeys_a_record(self):
        schedule = "#braid.schedule<parallel = [m = 9], products = [<lanes = n, rows = m>]>"
        Path("edited.json").write_text(
            self.text.replace(records("a.json")[0]["schedule"], schedule)
        )
        self.assertIn(schedule, explain("a.mlir", "edited.json"))
        self.assertNotIn(schedule, explain("a.mlir", "edited.json", threads=2))
        options = ["--records=edited.json", "--threads=1"]
        check(self.graph, kernel=Kernel(Path("a.mlir"), options=options))

    def test_adds_to_a_file_within_its_budget(self):
        product("dynamic.mlir", None, 40, None)
        Path("both.json").write_text(self.text)
        run_tool("braid-tune", "dynamic.mlir", "-o", "both.json", "--budget=0.001", "--sizes=50")
        old, new = records("both.json")
        self.assertEqual(old, records("a.json")[0])
        # A record replaces the plans for all sizes, so each of those is measured.
        plans = run_tool(
            "braid-compile", "dynamic.mlir", "--explain", "--emit=asm", "-o", "dynamic.s"
        )
        self.assertEqual(new["measured"], plans.count("#braid.schedule"))

    def test_interrupted_run_keeps_its_record(self):
        command = ["braid-tune", "a.mlir", "-o", "cut.json", "--threads=1", "--percent=100"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as tuner:
            while not Path("cut.json").exists() and tuner.poll() is None:
                time.sleep(0.01)
            tuner.kill()
        self.assertNotEqual(tuner.returncode, 0)
        self.assertIn(records("cut.json")[0]["schedule"], explain("a.mlir", "cut.json"))

    def test_damaged_files(self):
        for text, message in [
            (self.text[: len(self.text) // 2], "not valid JSON"),
            ("[" * 100_000, "nested too deeply"),
            ("{}", "no 'braid_records_version'"),
            (self.text.replace('version": 1', 'version": 2'), "version 2, but .* up to 1"),
            (self.text.replace('"threads": 1', '"threads": "one"'), r"records\[0\].threads"),
            (self.text.replace("#braid.schedule<", "#braid.schedule<<"), "is damaged"),
            (re.sub(r"lanes = \w+", "lanes = z", self.text), "is damaged"),
        ]:
            Path("bad.json").write_text(text)
            for tool in ["braid-run", "--records"], ["braid-tune", "-o"]:
                with self.assertRaisesRegex(BraidError, f"(?s)status 1:.*{message}"):
                    run_tool(*tool, "bad.json", "a.mlir", "--threads=1")
                self.assertEqual(Path("bad.json").read_text(), text)


if __name__ == "__main__":
    unittest.main()
