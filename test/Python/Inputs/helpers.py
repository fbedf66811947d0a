"""What the tests of the Python package share."""

import contextlib
import faulthandler
import logging
import mmap
from pathlib import Path

import numpy as np

from braid_testing.elements import relative_error

faulthandler.enable()

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"

_random = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return _random.standard_normal(shape).astype(dtype)


def assert_close(actual, expected, tolerance=3e-5):
    error = relative_error(np.asarray(actual, np.float64), np.asarray(expected, np.float64))
    assert error <= tolerance, f"relative error {error:.3g}, shape {np.shape(actual)}"


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def softmax(x):
    """Zeros for a row that is all -inf."""
    top = x.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(x - np.where(np.isfinite(top), top, 0))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def attention(q, k, v, mask=0.0, causal=False):
    """On [..., heads, length, size], in float64."""
    q, k, v = (np.asarray(x, np.float64) for x in (q, k, v))
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT / np.sqrt(q.shape[-1]) + mask
    rows, columns = scores.shape[-2:]
    if causal:
        scores = np.where(np.tri(rows, columns, columns - rows, bool), scores, -np.inf)
    return softmax(scores) @ v


def ragged_attention(q, k, v, offsets, causal=False):
    """On [rows, heads, size]."""
    result = np.zeros((*q.shape[:2], v.shape[2]))
    for rows in map(slice, offsets[:-1], offsets[1:]):
        parts = (np.asarray(x[rows]).swapaxes(0, 1) for x in (q, k, v))
        result[rows] = attention(*parts, causal=causal).swapaxes(0, 1)
    return result


@contextlib.contextmanager
def logged():
    """Collects Braid's log messages in a list."""
    messages = []
    handler, logger = logging.Handler(), logging.getLogger("braid")
    handler.emit = lambda record: messages.append(record.getMessage())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)


def count(messages, start):
    return sum(message.startswith(start) for message in messages)
