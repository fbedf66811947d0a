"""Many small functions, compiled as one module and called in hostile memory."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from braid_testing.elements import STORAGE, Array
from braid_testing.graph import tensor_type
from braid_testing.harness import check_call, guarded
from braid_testing.kernel import DEFAULT_TARGET, BraidError, Kernel

# A Python integer is a scalar of type index.
Argument = Array | int
_ELEMENTS = {np.dtype(storage): element for element, storage in STORAGE.items()}


def _as_array(value: Argument) -> Array:
    return np.asarray(value, np.int64) if isinstance(value, int) else np.asarray(value, order="C")


def _get_type(value: Argument, dynamic: bool) -> str:
    if isinstance(value, int):
        return "index"
    return tensor_type((None,) * value.ndim if dynamic else value.shape, _ELEMENTS[value.dtype])


@dataclass
class Snippet:
    """`body` computes `%r` from `%a`, `%b` and so on; `$a` is the type of `%a`."""

    body: str
    arguments: Sequence[Argument]
    expected: Argument
    dynamic: bool = False
    buffers: bool = False
    # Other arguments of the same types, each with its result or a pattern for its error.
    others: list[tuple[Sequence[Argument], Argument | str]] = field(default_factory=list)

    def gives(self, outcome: Argument | str, **changes: Argument) -> "Snippet":
        changed = [
            changes.get(name, x) for name, x in zip("abcdefgh", self.arguments, strict=False)
        ]
        self.others.append((changed, outcome))
        return self

    def text(self, name: str) -> str:
        values = dict(zip("abcdefgh", self.arguments, strict=False))
        types = {key: _get_type(x, self.dynamic) for key, x in values.items()}
        types["r"] = _get_type(self.expected, self.dynamic)
        if self.buffers:
            types = {key: x.replace("tensor", "memref") for key, x in types.items()}
        constants = "".join(
            f"  %c{n} = arith.constant {n} : index\n"
            for n in sorted(set(re.findall(r"%c(\d+)\b", self.body)))
        )
        body = re.sub(r"\$([a-hr])\b", lambda match: types[match[1]], self.body)
        arguments = ", ".join(f"%{key}: {types[key]}" for key in values)
        return (
            f"func.func @{name}({arguments}) -> {types['r']} {{\n"
            f"{constants}  {body}\n  return %r : {types['r']}\n}}\n"
        )

    def check(self, kernel: Kernel, name: str) -> None:
        for arguments, outcome in [(self.arguments, self.expected), *self.others]:
            inputs = [_as_array(x) for x in arguments]
            if not isinstance(outcome, str):
                wanted = _as_array(outcome)
                element = _ELEMENTS[wanted.dtype]
                tolerance = 3e-5 if element.startswith("f") else 0
                (actual,) = check_call(kernel, inputs, [wanted], [element], tolerance, name)
                assert tolerance or np.array_equal(actual, wanted), (actual, wanted)
                continue
            try:
                kernel.bind([guarded(x) for x in inputs], 2, entry=name)()
                message = "no error"
            except BraidError as error:
                message = str(error)
            assert re.search(outcome, message), f"{arguments}: '{message}' lacks '{outcome}'"


def find_failures(
    snippets: Sequence[Snippet], target: str = DEFAULT_TARGET, passes: Sequence[str] = ()
) -> Iterator[str]:
    """The text of each snippet that fails, with the reason."""
    texts = [snippet.text(f"f{i}") for i, snippet in enumerate(snippets)]
    try:
        kernel = Kernel("".join(texts), target, passes)
    except BraidError as error:
        if len(snippets) == 1:
            yield f"{texts[0]}{error}"
            return
        half = len(snippets) // 2
        for part in snippets[:half], snippets[half:]:
            yield from find_failures(part, target, passes)
        return
    for i, (snippet, text) in enumerate(zip(snippets, texts, strict=True)):
        try:
            snippet.check(kernel, f"f{i}")
        except (AssertionError, BraidError) as error:
            yield f"{text}{error}"


def check_all(
    snippets: Sequence[Snippet], target: str = DEFAULT_TARGET, passes: Sequence[str] = ()
) -> None:
    failures = list(find_failures(snippets, target, passes))
    assert not failures, f"{len(failures)} failed:\n" + "\n\n".join(failures)
