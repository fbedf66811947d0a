from collections.abc import Sequence
from typing import Any, overload

version: str

def compile(
    source: bytes,
    file_name: bytes,
    entry: str | None,
    target: str,
    threads: int,
    weights: Sequence[tuple[str, int, Sequence[int]]],
    for_library: bool = False,
) -> tuple[bytes | None, bytes]: ...
def write_library(
    program: bytes, weights: tuple[object, ...], path: bytes, runtimes: bytes, /
) -> None: ...
def describe_target(target: str, /) -> bytes: ...
def describe_program(program: bytes, /) -> bytes: ...
def inspect(array: object) -> tuple[int, int, list[int], int, int, bool]: ...
def summarize(arrays: tuple[object, ...], /) -> bytes | None: ...
def activate(profile: Profile | None) -> None: ...

class Profile:
    def _write(self, format: int, /) -> bytes: ...

class Kernel:
    @overload
    def __init__(
        self,
        function: int,
        sizes: int,
        inputs: list[Any],
        outputs: list[Any],
        device_type: int,
        threads: int,
        /,
    ) -> None: ...
    @overload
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
