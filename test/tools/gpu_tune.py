# RUN: rm -rf %t && mkdir -p %t/80 %t/90
# RUN: cd %t/80 && %on_sm_80 %python %s
# RUN: cd %t/90 && %on_sm_90a %python %s
"""braid-tune and its records on a GPU. No test here depends on which schedule is faster."""

import json
import os
import subprocess
import unittest
from pathlib import Path

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import check, random_inputs
from braid_testing.kernel import DEFAULT_TARGET, BraidError, Kernel, run_tool

TARGET = f"--target={DEFAULT_TARGET}"


def products(name, *sizes, element="f16"):
    """Writes a function of one product for each (m, k, n)."""
    graph = Graph()
    operands = [(graph.input((m, k), element), graph.input((k, n), element)) for m, k, n in sizes]
    graph.returns(*(ops.einsum("mk,kn->mn", a, b) for a, b in operands))
    Path(name).write_text(graph.text())
    return graph


def tune(source, output, *options):
    return run_tool("braid-tune", source, TARGET, "-o", output, *options)


def read_record(name):
    (record,) = json.loads(Path(name).read_text())["records"]
    return record


def explain(source, *options):
    return run_tool("braid-compile", source, TARGET, "--explain", "-o", "explained.so", *options)


class Tune(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.graph = products("a.mlir", (130, 96, 136))
        cls.printed = tune("a.mlir", "a.json", "--percent=3")
        cls.text = Path("a.json").read_text()

    def check_with(self, records):
        kernel = Kernel(Path("a.mlir"), options=[f"--records={records}"])
        check(self.graph, kernel=kernel)
        return kernel

    def test_records_the_winner_for_the_chip(self):
        record = read_record("a.json")
        processors = {"sm_80": 108, "sm_90a": 132}[DEFAULT_TARGET]
        self.assertEqual([record["cpu"], record["threads"]], [DEFAULT_TARGET, processors])
        self.assertGreater(record["measured"], 1)
        self.assertIn(record["schedule"], self.printed)
        self.assertIn(record["schedule"], explain("a.mlir", "--records=a.json"))
        self.check_with("a.json")

    def test_planner_obeys_a_record_of_its_chip_alone(self):
        schedule = (
            "#braid.schedule<parallel = [m = 32, n = 32], products = [<nest = [k = 32], lanes = n, "
            "provider = #braid.fma<row_warps = 2, column_warps = 1, stages = 3>>]>"
        )
        text = self.text.replace(read_record("a.json")["schedule"], schedule)
        Path("edited.json").write_text(text)
        self.assertIn(schedule, explain("a.mlir", "--records=edited.json"))
        self.assertNotRegex(self.check_with("edited.json").ptx, r"mma\.")
        for old, new in (DEFAULT_TARGET, "sm_86"), ('"threads": ', '"threads": 1'):
            Path("other.json").write_text(text.replace(old, new))
            self.assertNotIn(schedule, explain("a.mlir", "--records=other.json"))

    def test_a_record_overrules_neither_precision_nor_provider(self):
        graph = products("f32.mlir", (130, 96, 136), element="f32")
        run_tool("braid-tune", "f32.mlir", TARGET, "--tf32", "--candidates=1", "-o", "rounded")
        records = "--records=rounded/0.json"
        self.assertIn("tf32 = true", read_record("rounded/0.json")["schedule"])
        self.assertIn("tf32", Kernel(graph.text(), options=[records, "--tf32"]).ptx)
        check(graph, kernel=Kernel(graph.text(), options=[records]))
        kernel = Kernel(self.graph.text(), options=["--records=a.json", "--provider=fma"])
        self.assertNotRegex(kernel.ptx, r"mma\.")

    def test_a_record_replaces_the_plans_for_all_sizes(self):
        graph = products("dynamic.mlir", (None, 64, 128))
        self.assertGreater(explain("dynamic.mlir").count("#braid.schedule"), 1)
        tune("dynamic.mlir", "dynamic.json", "--budget=0.001", "--sizes=50")
        # However short the budget, the planner's plans are compared.
        self.assertGreater(read_record("dynamic.json")["measured"], 1)
        self.assertEqual(explain("dynamic.mlir", "--records=dynamic.json").count("#braid.sch"), 1)
        kernel = Kernel(Path("dynamic.mlir"), options=["--records=dynamic.json"])
        check(graph, random_inputs(graph, [(300, 64), (64, 128)]), kernel)

    def test_without_a_driver_the_records_stay(self):
        Path("no-driver").mkdir()
        Path("no-driver/libcuda.so.1").write_text("\n")
        for output in "a.json", "new.json":
            done = subprocess.run(
                ["braid-tune", "a.mlir", TARGET, "-o", output],
                env=dict(os.environ, LD_LIBRARY_PATH="no-driver"),
                capture_output=True,
                text=True,
                check=False,
            )
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stderr, "error: .*needs an NVIDIA GPU, but there is no driver")
        self.assertEqual(Path("a.json").read_text(), self.text)
        self.assertEqual(list(Path().glob("new.json*")), [])

    def test_candidates_start_with_the_planners_and_all_apply(self):
        command = ["braid-tune", "a.mlir", TARGET, "--candidates=3", "-o", "best/three"]
        subprocess.run(command, env=dict(os.environ, LD_LIBRARY_PATH=""), check=True)
        files = sorted(Path("best/three").iterdir())
        self.assertEqual([x.name for x in files], ["0.json", "1.json", "2.json"])
        records = [read_record(x) for x in files]
        self.assertIn(records[0]["schedule"], explain("a.mlir"))
        self.assertEqual([x["measured"] for x in records], [0] * 3)
        predicted = [x["seconds"] for x in records]
        self.assertEqual(predicted, sorted(predicted))
        self.assertGreater(predicted[0], 0)
        self.assertEqual(len({x["schedule"] for x in records}), 3)
        for file, record in zip(files, records, strict=True):
            self.assertIn(record["schedule"], explain("a.mlir", f"--records={file}"))
            self.check_with(file)

    def test_candidates_are_of_the_heaviest_chain(self):
        products("three.mlir", (64, 64, 64), (2048, 512, 1024), (128, 64, 64))
        tune("three.mlir", "heaviest", "--candidates=1")
        self.assertIn("m = 2048", read_record("heaviest/0.json")["description"])

    def test_candidates_keep_to_the_options(self):
        products("f32.mlir", (130, 96, 136), element="f32")
        for source, option, wanted in [
            ("a.mlir", "--provider=fma", "#braid.fma<"),
            ("a.mlir", "--provider=mma", "#braid.mma<"),
            ("f32.mlir", "--tf32", "tf32 = true"),
        ]:
            tune(source, "kept", "--candidates=20", option)
            for number in range(20):
                self.assertIn(wanted, read_record(f"kept/{number}.json")["schedule"])

    def test_candidates_refuses_what_it_cannot_do(self):
        for output, options, message in [
            ("refused", ["--candidates=0"], "must be positive"),
            ("refused", ["--candidates=2", "--budget=1"], "measures nothing"),
            ("-", ["--candidates=2"], "must name a folder"),
            ("a.json", ["--candidates=2"], "must name a folder"),
        ]:
            with self.assertRaisesRegex(BraidError, f"(?s)status 1:.*{message}"):
                tune("a.mlir", output, *options)
        self.assertFalse(Path("refused").exists())
        self.assertEqual(Path("a.json").read_text(), self.text)


if __name__ == "__main__":
    unittest.main()
