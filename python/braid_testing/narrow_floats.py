"""The floats of eight bits or fewer, as tables worked out from their definitions."""

from dataclasses import dataclass

import numpy as np

from braid_testing.elements import Array


@dataclass(frozen=True)
class Narrow:
    name: str
    exponent: int
    mantissa: int
    bias: int

    @property
    def bits(self) -> int:
        return 1 + self.exponent + self.mantissa

    def _magnitudes(self) -> Array:
        """What each code would mean if none were special, and then the next number."""
        field, fraction = np.divmod(np.arange(2 ** (self.bits - 1) + 1), 2**self.mantissa)
        significand = (field > 0) + fraction / 2**self.mantissa
        return np.asarray(significand * 2.0 ** (np.maximum(field, 1) - self.bias))

    def values(self) -> Array:
        """The number that each code stands for."""
        positive = self._magnitudes()[:-1]
        if "FN" not in self.name:
            positive[-(2**self.mantissa) :] = np.nan
            positive[-(2**self.mantissa)] = np.inf
        elif self.name == "f8E4M3FN":
            positive[-1] = np.nan
        both = np.concatenate([positive, -positive])
        if self.name.endswith("UZ"):
            both[len(positive)] = np.nan
        return both

    def round(self, x: Array) -> Array:
        """The nearest number, or the one with an even code; as IEEE 754 rounds past the last."""
        grid, values = self._magnitudes(), self.values()
        above = np.clip(np.searchsorted(grid, abs(x)), 1, len(grid) - 1)
        middle = (grid[above - 1] + grid[above]) / 2
        code = above - ((abs(x) < middle) | ((abs(x) == middle) & (above % 2 == 1)))
        finite = values[np.isfinite(values)].max()
        beyond = np.inf if np.isinf(values).any() else np.nan if self.bits == 8 else finite
        rounded = np.copysign(np.where(grid[code] > finite, beyond, grid[code]), x)
        return np.where(np.isnan(x), x, rounded)


NARROW = [
    Narrow("f8E4M3FN", 4, 3, 7),
    Narrow("f8E5M2", 5, 2, 15),
    Narrow("f8E4M3", 4, 3, 7),
    Narrow("f8E3M4", 3, 4, 3),
    Narrow("f8E4M3FNUZ", 4, 3, 8),
    Narrow("f8E5M2FNUZ", 5, 2, 16),
    Narrow("f8E4M3B11FNUZ", 4, 3, 11),
    Narrow("f6E2M3FN", 2, 3, 1),
    Narrow("f6E3M2FN", 3, 2, 3),
    Narrow("f4E2M1FN", 2, 1, 1),
]
