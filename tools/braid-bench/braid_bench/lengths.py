"""The sequence lengths of a batch: read from a file, or drawn."""

import random
import re
from pathlib import Path

BATCH_SIZES = (32, 128)
LONGEST = 2**16


def draw_lengths(batch: int, least: int, mean: int, greatest: int) -> list[int]:
    """The first has the greatest length; a beta distribution brings the rest to the mean."""
    if batch == 1:
        return [greatest]
    share = ((mean * batch - greatest) / (batch - 1) - least) / (greatest - least)
    draw = random.Random(0).betavariate
    shares = (draw(3 * share, 3 * (1 - share)) for _ in range(batch - 1))
    return [greatest, *(least + round(x * (greatest - least)) for x in shares)]


def _read_lengths(path: Path) -> list[int]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path}: not UTF-8 text") from None
    lengths = []
    for number, line in enumerate(lines, 1):
        for word in re.findall(r"[^\s,;\"]+", line):
            if not (word.isdecimal() and int(word) <= LONGEST):
                raise ValueError(f"{path}:{number}: {word!r} is not a length from 0 to {LONGEST}")
            lengths.append(int(word))
    if not any(lengths[: BATCH_SIZES[0]]):
        raise ValueError(f"{path}: the first batch holds no token")
    return lengths


def read_batches(paths: list[Path]) -> dict[str, list[int]]:
    """The first batch of each size from each file, or all of a shorter file."""
    batches = {}
    for path in paths:
        lengths = _read_lengths(path)
        for size in BATCH_SIZES:
            batches[f"{path.stem}-{len(lengths[:size])}"] = lengths[:size]
    return batches
