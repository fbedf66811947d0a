"""`braid.jit`: traces a Python function once for each kind of arguments, and compiles that."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

from braid import _arrays, _kernel, _library, _native, _ragged, _segments, _tensor, _trace, _weights
from braid._kernel import Kernel
from braid._program import Source
from braid._ragged import Paged, Ragged
from braid._tensor import Tensor

# Each function keeps this many kernels loaded; the disk has the others.
_MOST_KERNELS = 256
_PLAIN = frozenset({bool, int, float, str, type(None)})


def _visit(name: str, value: Any, change: Callable[[str, Any], Any]) -> Any:
    """`value` with `change` applied to whatever is not a list, a tuple or a dictionary."""
    if isinstance(value, Mapping):
        return {key: _visit(f"{name}.{key}", x, change) for key, x in value.items()}
    if not isinstance(value, list | tuple):
        return change(name, value)
    items = [_visit(f"{name}.{i}", x, change) for i, x in enumerate(value)]
    return getattr(value, "_make", type(value))(items)


def _visit_all(values: Mapping[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    return {name: _visit(name, value, change) for name, value in values.items()}


def _freeze(value: Any) -> Any:
    """A key that tells apart whatever tracing could, such as 1 and 1.0."""
    if isinstance(value, Mapping):
        return dict, tuple((key, _freeze(x)) for key, x in value.items())
    if isinstance(value, list | tuple):
        return type(value), tuple(map(_freeze, value))
    return type(value), repr(value) if isinstance(value, float) else value


@dataclass(frozen=True)
class _Slot:
    """Stands for one of the kernel's arguments."""

    index: int


@dataclass(frozen=True)
class _Batch:
    """Stands for a ragged argument, whose rows are `axis` of each segment."""

    index: int
    kind: type[Ragged | Paged]
    parts: tuple[Any, ...]
    typical: int | None
    axis: int


@dataclass(frozen=True)
class _Weight:
    array: Any


@dataclass
class _Arguments:
    """The arguments of one call, taken apart."""

    dynamic: Mapping[str, Sequence[int]]
    arrays: list[Any] = field(default_factory=list)
    # For each array its name, dtype, shape with None for a dynamic size, and cut axes.
    specs: list[tuple[str, str, tuple[int | None, ...], tuple[int, ...]]] = field(
        default_factory=list
    )
    devices: dict[tuple[int, int], str] = field(default_factory=dict)
    batches: list[Any] = field(default_factory=list)
    # The offsets and lengths so far. Batches that share them have equal lengths.
    layouts: list[tuple[Any, _Slot]] = field(default_factory=list)

    def add(self, name: str, value: Any) -> Any:
        jagged = _ragged.is_jagged(value)
        batch, axis = _ragged.from_jagged(value) if jagged else (value, 0)
        if isinstance(batch, Ragged):
            self.batches.append(value)
            parts = [self._add_array(name, batch.values, [0])]
            spans = jagged and batch.lengths is not None
            parts.append(self._add_layout(f"{name}.offsets", batch.offsets, spans))
            if batch.lengths is not None:
                parts.append(self._add_layout(f"{name}.lengths", batch.lengths, False))
            return _Batch(len(self.batches) - 1, Ragged, tuple(parts), batch.typical, axis)
        if isinstance(batch, Paged):
            self.batches.append(value)
            _, *layout = _ragged.take_apart(batch).items()
            parts = [self._add_array(name, batch.pages, [0], may_be_cut=True)]
            parts += [self._add_layout(f"{name}.{part}", x, False) for part, x in layout]
            return _Batch(len(self.batches) - 1, Paged, tuple(parts), batch.typical, 0)
        if _arrays.is_array(value):
            dynamic = self.dynamic.get(name.partition(".")[0], ())
            return self._add_array(name, value, dynamic, may_be_cut=True)
        try:
            hash(value)
        except TypeError:
            raise TypeError(
                f"argument '{name}' is a {type(value).__name__}, neither an array nor hashable"
            ) from None
        return value

    def _add_layout(self, name: str, array: Any, drop_last: bool) -> _Slot:
        slot = next((slot for other, slot in self.layouts if other is array), None)
        slot = slot or self._add_array(name, array[:-1] if drop_last else array, [0, -1])
        self.layouts.append((array, slot))
        return slot

    def _add_array(
        self, name: str, value: Any, dynamic: Sequence[int], may_be_cut: bool = False
    ) -> _Slot:
        label = f"argument '{name}'"
        array = _arrays.shareable(label, value)
        layout = _arrays.inspect(label, array)
        shape: list[int | None] = list(layout.shape)
        for axis in dynamic:
            if not -len(shape) <= axis < len(shape):
                raise ValueError(f"{label} has shape {list(layout.shape)}, and so no axis {axis}")
            shape[axis] = None
        self.devices.setdefault(
            (layout.device_type, layout.device_id), f"{label} is on {layout.device}"
        )
        self.arrays.append(array)
        strides = _arrays.get_strides(array) if may_be_cut else None
        cuts = _arrays.find_cuts(layout.shape, strides) if strides else ()
        self.specs.append((name, layout.dtype, tuple(shape), cuts))
        return _Slot(len(self.arrays) - 1)


@dataclass(frozen=True)
class _Compiled:
    kernel: Kernel
    # What the function returned, with a slot for each result.
    returned: Any
    # For each result, the batch whose layout it has and the axis of its rows.
    rows: list[tuple[int, int] | None]


class Function:
    """A function of `braid.jit`. Call it on arrays, or on tensors inside another."""

    __module__ = "braid"

    def __init__(
        self,
        function: Callable[..., Any],
        dynamic: Mapping[str, Sequence[int]],
        target: str | None,
        threads: int | None,
        bound: Mapping[str, Any],
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._dynamic, self._bound = function, dynamic, bound
        self._target, self._threads = target, threads
        self._name = re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "", getattr(function, "__name__", "main"))
        self._whole = inspect.signature(function)
        if unknown := (dynamic.keys() | bound.keys()) - self._whole.parameters.keys():
            raise TypeError(f"{self._name} has no argument '{min(unknown)}'")
        self.__signature__ = self._whole.replace(
            parameters=[x for x in self._whole.parameters.values() if x.name not in bound]
        )
        self._compiled: dict[Any, _Compiled] = {}
        # For calls with arrays alone before the keywords, which need no taking apart.
        self._shortcuts: dict[Any, Kernel] = {}

    def bind(self, /, **weights: Any) -> "Function":
        """A function with these arguments fixed. Arrays are copied now, and packed once."""

        def copy(name: str, value: Any) -> Any:
            if not _arrays.is_array(value):
                return value
            return _Weight(_weights.snapshot(f"argument '{name}'", value))

        bound = {**self._bound, **_visit_all(weights, copy)}
        return Function(self._function, self._dynamic, self._target, self._threads, bound)

    def compile(self, /, *args: Any, **kwargs: Any) -> Kernel:
        """The kernel that a call with these arguments runs. It takes the arrays among them."""
        return self._find(*self._take_apart(args, kwargs)).kernel

    def mlir(self, /, *args: Any, **kwargs: Any) -> str:
        """The IR that a call with these arguments compiles."""
        return self._record(*self._take_apart(args, kwargs))[0]

    def mlir_with_weights(self, /, *args: Any, **kwargs: Any) -> str:
        """The same as a file that stands alone: bound arrays are constants in it."""
        return self._record(*self._take_apart(args, kwargs), holds_weights=True)[0]

    def export(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Writes what `compile` gives as a shared library with its weights, and a C header."""
        text, weights, *_ = self._record(*self._take_apart(args, kwargs))
        target = self._target or "host"
        source = Source(text.encode(), f"<{self._name}>", None, target, self._threads)
        _library.write(source, weights, path)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        shortcut: Any = _native.summarize(args)
        if kwargs and shortcut:
            plain = _PLAIN.issuperset(map(type, kwargs.values()))
            shortcut = (shortcut, repr(kwargs)) if plain else None
        if (kernel := self._shortcuts.get(shortcut)) is not None:
            return kernel(*args)
        if _trace.is_tracing():
            return self._inline(self._name_arguments(args, kwargs))

        arguments, template = self._take_apart(args, kwargs)
        compiled = self._find(arguments, template)
        results = compiled.kernel(*arguments.arrays)
        whole = compiled.returned == _Slot(0) and not arguments.batches
        if shortcut and whole and len(args) == len(arguments.arrays):
            _remember(self._shortcuts, shortcut, compiled.kernel)

        def rebuild(_: str, slot: _Slot | None) -> Any:
            if slot is None:
                return None
            values = results[slot.index] if len(compiled.rows) > 1 else results
            if (rows := compiled.rows[slot.index]) is None:
                return values
            like = arguments.batches[rows[0]]
            if isinstance(like, Ragged):
                return replace(like, values=values)
            return _ragged.to_jagged(values, like, rows[1])

        return _visit("", compiled.returned, rebuild)

    def _name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = self.__signature__.bind(*args, **kwargs)
        given.apply_defaults()
        return given.arguments

    def _take_apart(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[_Arguments, dict[str, Any]]:
        arguments = _Arguments(self._dynamic)
        template = _visit_all(self._name_arguments(args, kwargs), arguments.add)
        if len(arguments.devices) > 1:
            raise ValueError(", but ".join(arguments.devices.values()))
        return arguments, template

    def _find(self, arguments: _Arguments, template: dict[str, Any]) -> _Compiled:
        device = next(iter(arguments.devices), (_arrays.CPU, 0))
        key = device, tuple(arguments.specs), _freeze(template)
        if (compiled := self._compiled.get(key)) is None:
            text, weights, returned, rows = self._record(arguments, template)
            target = self._target or _arrays.choose_target(*device)
            source = Source(text.encode(), f"<{self._name}>", None, target, self._threads)
            compiled = _Compiled(_kernel.load(source, weights), returned, rows)
            _remember(self._compiled, key, compiled)
        return compiled

    def _record(
        self, arguments: _Arguments, template: dict[str, Any], holds_weights: bool = False
    ) -> tuple[str, dict[str, Any], Any, list[tuple[int, int] | None]]:
        results: list[Tensor] = []
        rows: list[tuple[int, int] | None] = []

        def enter(_: str, value: Any) -> Any:
            if isinstance(value, _Batch):
                return replace(value, parts=tuple(tensors[x.index] for x in value.parts))
            return tensors[value.index] if isinstance(value, _Slot) else value

        def leave(_: str, value: Any) -> _Slot:
            ragged = isinstance(value, _segments.Segments)
            if not ragged and not isinstance(value, Tensor):
                raise TypeError(f"{self._name} returns a {type(value).__name__}, expected tensors")
            results.append(value.values if ragged else value)
            rows.append((value.source, value.axis) if ragged else None)
            return _Slot(len(results) - 1)

        with _trace.Trace().active() as trace:
            tensors = [_tensor.argument(name, shape, x) for name, x, shape, _ in arguments.specs]
            trace.cuts = dict(zip(trace.parameters, (x[-1] for x in arguments.specs), strict=True))
            returned = self._apply(_visit_all(template, enter))
            if returned is not None or not trace.updates:
                returned = _visit("", returned, leave)
            if not results and not trace.updates:
                raise TypeError(f"{self._name} returns no tensor")
            resources = trace.hold_weights() if holds_weights else ""
            text = trace.text(f'"{self._name}"', results)
        return text + resources, trace.weights, returned, rows

    def _inline(self, given: dict[str, Any]) -> Any:
        batches: list[Any] = []

        def enter(_: str, value: Any) -> Any:
            if not isinstance(value, Ragged | Paged):
                return _tensor.constant(value) if _arrays.is_array(value) else value
            batches.append(value)
            parts = tuple(_ragged.take_apart(value).values())
            return _Batch(len(batches) - 1, type(value), parts, value.typical, 0)

        def leave(_: str, value: Any) -> Any:
            ragged = isinstance(value, _segments.Segments)
            return replace(batches[value.source], values=value.values) if ragged else value

        return _visit("", self._apply(_visit_all(given, enter)), leave)

    def _apply(self, given: dict[str, Any]) -> Any:
        """Runs the Python function on tensors: on one segment, if any argument is ragged."""
        batches: list[tuple[str, Ragged | Paged, int]] = []

        def enter(name: str, value: Any) -> Any:
            if isinstance(value, _Batch):
                batch = replace(value.kind(*value.parts), typical=value.typical)
                batches.append((name, batch, value.axis))
            if not isinstance(value, _Weight):
                return value
            constants = _trace.current().constants
            if id(value) not in constants:
                constants[id(value)] = value, _tensor.weight(name, value.array)
            return constants[id(value)][1]

        given = _visit_all({**given, **self._bound}, enter)
        returned: list[Any] = []

        def run(slices: Sequence[Tensor]) -> list[Any]:
            values = _visit_all(given, lambda _, x: slices[x.index] if isinstance(x, _Batch) else x)
            call = inspect.BoundArguments(self._whole, values)
            returned.append(self._function(*call.args, **call.kwargs))
            leaves: list[Any] = []
            _visit("", returned[0], lambda _, leaf: leaves.append(leaf))
            if batches and not (leaves and all(isinstance(x, Tensor) for x in leaves)):
                raise TypeError(f"{self._name} must return tensors for each segment")
            return leaves

        leaves = iter(_segments.map_segments(batches, run) if batches else run([]))
        return _visit("", returned[0], lambda *_: next(leaves))


def _remember(kernels: dict[Any, Any], key: Any, kernel: Any) -> None:
    kernels[key] = kernel
    for oldest in list(kernels)[:-_MOST_KERNELS]:
        kernels.pop(oldest, None)


@overload
def jit(
    function: Callable[..., Any],
    *,
    dynamic: Mapping[str, Sequence[int]] | None = None,
    target: str | None = None,
    threads: int | None = None,
) -> Function: ...
@overload
def jit(
    *,
    dynamic: Mapping[str, Sequence[int]] | None = None,
    target: str | None = None,
    threads: int | None = None,
) -> Callable[[Callable[..., Any]], Function]: ...
def jit(
    function: Callable[..., Any] | None = None,
    *,
    dynamic: Mapping[str, Sequence[int]] | None = None,
    target: str | None = None,
    threads: int | None = None,
) -> Any:
    """Compiles `function` for the dtypes and shapes of the arrays that it is called with.

    `dynamic` names, for an argument, the axes whose sizes may change without another compilation.
    Without `target`, the arrays' device chooses it. If an argument is ragged, `function` is
    written for one segment.
    """
    if function is None:
        return functools.partial(jit, dynamic=dynamic, target=target, threads=threads)
    axes = {name: tuple(x) for name, x in (dynamic or {}).items()}
    if isinstance(function, Function):
        return Function(
            function._function,
            {**function._dynamic, **axes},
            target or function._target,
            function._threads if threads is None else threads,
            function._bound,
        )
    return Function(function, axes, target, threads, {})
