from collections.abc import Sequence
from typing import Any

version: str

def compile(
    source: bytes,
    file_name: bytes,
    entry: str | None,
    target: str,
    threads: int,
    weights: Sequence[tuple[str, int, Sequence[int]]],
) -> tuple[bytes | None, bytes]: ...
def describe_target(target: str, /) -> bytes: ...
def describe_program(program: bytes, /) -> bytes: ...
def inspect(array: object) -> tuple[int, int, list[int], int, int, bool]: ...
def summarize(arrays: tuple[object, ...], /) -> bytes | None: ...
def activate(profile: Profile | None) -> None: ...

class Profile:
    def _write(self, format: int, /) -> bytes: ...

class Kernel:
    def __init__(
        self,
        program: bytes,
        weights: tuple[object, ...],
        inputs: list[Any],
        outputs: list[Any],
        device_type: int,
        threads: int,
        /,
    ) -> None: ...
    def __call__(
        self, /, *args: Any, out: Any = None, stream: int | None = None, **kwargs: Any
    ) -> Any: ...
    def _run(self, arguments: tuple[object, ...], out: object, stream: int | None) -> Any: ...
