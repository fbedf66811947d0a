"""What the planner decided, as text and as a roofline."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_WIDTH, _HEIGHT = 640, 400
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 16, 36, 48
# For the levels of memory, nearest first. Readers with any colour vision tell these apart.
_COLOURS = ("#0072b2", "#009e73", "#d55e00", "#cc79a7")


@dataclass(frozen=True)
class Level:
    """What the model expects a chain to bring into one level of memory."""

    name: str
    bytes: float
    peak_bytes_per_second: float


@dataclass(frozen=True)
class Chain:
    """One fused kernel, as the model predicts it. Dynamic sizes count as typical ones."""

    stages: str
    schedule: str
    seconds: float
    flops: float
    peak_flops_per_second: float
    levels: tuple[Level, ...]


def _read_chain(remark: dict[str, Any]) -> Chain:
    roof = "PeakBytesPerNanosecondInto"
    names = sorted(key.removeprefix(roof) for key in remark if key.startswith(roof))
    return Chain(
        remark["Stages"],
        remark.get("Schedule", ""),
        1e-9 * float(remark["Nanoseconds"]),
        float(remark["Flops"]),
        1e9 * float(remark["PeakFlopsPerNanosecond"]),
        tuple(
            Level(x, float(remark[f"BytesInto{x}"]), 1e9 * float(remark[roof + x])) for x in names
        ),
    )


class Plan:
    """Prints as `braid-run --explain` does. A notebook draws it as a roofline."""

    __module__ = "braid"

    def __init__(self, remarks: Sequence[dict[str, Any]]) -> None:
        self._text = "".join(x["Text"] for x in remarks if x["Name"] == "Explanation").rstrip()
        planned = [x for x in remarks if x["Name"] == "Planned" and "Flops" in x]
        # A variant runs in place of the chain before it, at other sizes. Work on weights alone
        # runs only in the first call.
        self.chains = [_read_chain(x) for x in planned if not x.keys() & {"Variant", "Once"}]

    @property
    def seconds(self) -> float:
        """The predicted time of the chains, without the ops between them."""
        return sum(chain.seconds for chain in self.chains)

    def __repr__(self) -> str:
        return self._text or "no chains"

    def roofline(self) -> str:
        """An SVG with a roof for each level of memory, and a point under it for each chain."""
        chains = [x for x in self.chains if x.flops and x.seconds]
        return _draw(chains) if chains else _svg([_text(_WIDTH / 2, _HEIGHT / 2, "no chains")])

    def _repr_svg_(self) -> str:
        return self.roofline()


def _svg(parts: Sequence[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="12">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
    )


def _text(x: float, y: float, text: str, style: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{html.escape(text)}</text>'


def _line(points: Sequence[tuple[float, float]], colour: str, width: int = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _decades(values: Sequence[float]) -> range:
    margin = 1.5
    low, high = math.log10(min(values) / margin), math.log10(max(values) * margin)
    return range(math.floor(low), math.ceil(high) + 1)


def _draw(chains: Sequence[Chain]) -> str:
    giga = 1e-9
    # A level that holds all of a chain's data limits nothing, and gets no point.
    points = [
        (chain.flops / level.bytes, giga * chain.flops / chain.seconds, chain, level, colour)
        for chain in chains
        for level, colour in zip(chain.levels, _COLOURS, strict=False)
        if level.bytes
    ]
    widest = max(chains, key=lambda chain: chain.peak_flops_per_second)
    peak = giga * widest.peak_flops_per_second
    ridges = [widest.peak_flops_per_second / x.peak_bytes_per_second for x in widest.levels]
    across = _decades([1, *ridges, *(point[0] for point in points)])
    up = _decades([peak, peak / 10, *(point[1] for point in points)])

    def place(intensity: float, rate: float) -> tuple[float, float]:
        x = (math.log10(intensity) - across[0]) / (len(across) - 1)
        y = (math.log10(rate) - up[0]) / (len(up) - 1)
        return _LEFT + x * (_WIDTH - _LEFT - _RIGHT), _TOP + (1 - y) * (_HEIGHT - _TOP - _BOTTOM)

    left, right, floor, ceiling = (10.0**x for x in (across[0], across[-1], up[0], up[-1]))
    parts = []
    for value in (10.0**x for x in across):
        parts.append(_line([place(value, floor), place(value, ceiling)], "#ddd"))
        parts.append(_text(place(value, floor)[0], _HEIGHT - _BOTTOM + 16, f"{value:g}"))
    for value in (10.0**x for x in up):
        parts.append(_line([place(left, value), place(right, value)], "#ddd"))
        parts.append(_text(_LEFT - 6, place(left, value)[1] + 4, f"{value:g}", 'text-anchor="end"'))
    parts.append(_text(_WIDTH / 2, _HEIGHT - 10, "FLOPs for each byte brought into the level"))
    upright = 'text-anchor="middle" transform="rotate(-90)"'
    parts.append(_text(-_HEIGHT / 2, 16, "predicted GFLOP/s", upright))

    for number, (level, ridge) in enumerate(zip(widest.levels, ridges, strict=True)):
        colour, rate = _COLOURS[number % len(_COLOURS)], giga * level.peak_bytes_per_second
        start = max(left, floor / rate)
        parts.append(_line([place(start, start * rate), place(ridge, peak)], colour, 2))
        legend = f"● into {level.name}, {rate:.0f} GB/s"
        parts.append(_text(_LEFT + 145 * number, 22, legend, f'fill="{colour}"'))
    parts.append(_line([place(min(ridges, default=left), peak), place(right, peak)], "black", 2))
    x, y = place(right, peak)
    parts.append(_text(x - 4, y - 6, f"peak {peak:.0f} GFLOP/s", 'text-anchor="end"'))
    for intensity, rate, chain, level, colour in points:
        x, y = place(intensity, rate)
        title = (
            f"{chain.stages}: {rate:.0f} GFLOP/s, {intensity:.3g} FLOPs a byte into {level.name}"
        )
        parts.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5" fill="{colour}" fill-opacity="0.8">'
            f"<title>{html.escape(title)}</title></circle>"
        )
    return _svg(parts)
