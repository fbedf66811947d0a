# RUN: %python %s %braid_source/docs
"""Runs each command of docs/gpu-passes.md, and finds the IR below it in its output."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

docs = Path(sys.argv[1])
page = (docs / "gpu-passes.md").read_text()
steps = re.findall(r"^```sh\n(.*?)^```\n```mlir\n(.*?)^```", page, re.S | re.M)
assert len(steps) == page.count("```sh") > 0

with tempfile.TemporaryDirectory() as folder:
    shutil.copy(docs / "examples/gpu_attention.mlir", folder)
    for command, shown in steps:
        lines = (
            re.sub(r" *\.\.\. *", "{{.*}}", line.split("//")[0]) for line in shown.splitlines()
        )
        Path(folder, "checks").write_text("".join(f"CHECK: {line}\n" for line in lines))
        script = f"set -o pipefail; {command.strip()} | FileCheck checks"
        subprocess.run(["bash", "-c", script], cwd=folder, check=True)
