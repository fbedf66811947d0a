# RUN: %python %s README.md docs/python.md docs/quantized.md docs/generation.md
# RUN: %if torch %{ %python %s docs/pytorch.md %}
"""Runs the Python blocks of the given pages."""

import os
import re
import sys
from pathlib import Path

from helpers import EXAMPLES

os.chdir(EXAMPLES.parents[1])
for page in sys.argv[1:]:
    blocks = re.findall(r"^```python\n(.*?)^```", Path(page).read_text(), re.S | re.M)
    assert blocks, f"{page} has no example"
    exec(compile("".join(blocks), page, "exec"), {})
