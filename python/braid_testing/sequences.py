"""What the ragged examples compute for one sequence, in NumPy's float64."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from braid_testing.elements import Array

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
HEADS, HEAD_SIZE, HIDDEN, FEED_FORWARD = 8, 64, 512, 2048


def offsets_of(lengths: Sequence[int], first: int = 0, dtype: type = np.int32) -> Array:
    return np.cumsum([first, *lengths]).astype(dtype)


def segments(offsets: Array) -> list[slice]:
    return [slice(*pair) for pair in itertools.pairwise(offsets.tolist())]


def softmax(scores: Array) -> Array:
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def attend(q: Array, k: Array, v: Array, mask: Array | float = 0.0) -> Array:
    """The operands and the result are (position, head, feature)."""
    q, k, v = (x.astype(np.float64).swapaxes(0, 1) for x in (q, k, v))
    return np.asarray(softmax(q @ k.swapaxes(1, 2) / 8 + mask) @ v).swapaxes(0, 1)


def encoder_weights(random: np.random.Generator) -> list[Array]:
    """The arguments of encoder_layer.mlir after its offsets."""
    square, vector = (HIDDEN, HIDDEN), (HIDDEN,)
    up, down = (HIDDEN, FEED_FORWARD), (FEED_FORWARD, HIDDEN)
    shapes = [*[square, vector] * 4, vector, vector, up, up[1:], down, vector, vector, vector]
    return [
        random.standard_normal(x, np.float32) * (x[0] ** -0.5 if len(x) == 2 else 1) for x in shapes
    ]


def multi_head(x: Array, weights: Sequence[Array]) -> Array:
    x = x.astype(np.float64)
    q, k, v = ((x @ weights[i] + weights[i + 1]).reshape(-1, HEADS, HEAD_SIZE) for i in (0, 2, 4))
    return np.asarray(attend(q, k, v).reshape(x.shape) @ weights[6] + weights[7])


def _norm(x: Array, gain: Array, bias: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return np.asarray(centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias)


def encoder_layer(x: Array, weights: Sequence[Array]) -> Array:
    h = _norm(x + multi_head(x, weights), *weights[8:10])
    up, up_bias, down, down_bias = weights[10:14]
    return _norm(h + np.maximum(h @ up + up_bias, 0) @ down + down_bias, *weights[14:])
