"""Ops whose steps depend on each other, on one thread: scatters, running sums and sorting."""

from collections.abc import Callable, Sequence

from braid import _pointwise, _sizes, _tensor, _trace, _views
from braid._dtypes import DTYPES
from braid._sizes import Extent, Size
from braid._tensor import Tensor
from braid._trace import current

# An SSA value and its type.
_Typed = tuple[str, str]


def _loop(
    start: str, end: str, step: str, state: Sequence[_Typed], body: Callable[..., Sequence[str]]
) -> list[str]:
    """`body` is given the counter and the state, and returns the next state."""
    trace = current()
    counter, *own = (trace.fresh() for _ in range(1 + len(state)))
    types = ", ".join(type_ for _, type_ in state)
    with trace.nested() as scope:
        scope.body.append(f"scf.yield {', '.join(body(counter, *own))} : {types}")
    results = [trace.fresh() for _ in state]
    given = ", ".join(f"{name} = {value}" for name, (value, _) in zip(own, state, strict=True))
    trace.scopes[-1].body.append(
        f"{', '.join(results)} = scf.for {counter} = {start} to {end} step {step} "
        f"iter_args({given}) -> ({types}) {{\n{scope.text()}}}"
    )
    return results


def _count_to(
    count: Extent, state: Sequence[_Typed], body: Callable[..., Sequence[str]]
) -> list[str]:
    index = current().index
    return _loop(index(0), index(count), index(1), state, body)


def _repeat(count: Extent, x: Tensor, body: Callable[[Size, Tensor], Tensor]) -> Tensor:
    def step(counter: str, state: str) -> list[str]:
        number = _sizes.of(_sizes.Symbol("step", lambda: counter))
        return [body(number, Tensor(state, x.shape, x.dtype))._value]

    (result,) = _count_to(count, [(x._value, x._type)], step)
    return Tensor(result, x.shape, x.dtype)


def _read(x: Tensor, *at: str) -> str:
    return current().emit(f"tensor.extract {x._value}[{', '.join(at)}] : {x._type}")


def insert(part: Tensor, x: Tensor, starts: Sequence[Extent]) -> Tensor:
    """`x` with `part` at `starts`."""
    if 0 in part.shape:
        return x
    ranges = " ".join(f"[{current().mixed(own)}]" for own in (starts, part.shape, [1] * x.ndim))
    operation = f"tensor.insert_slice {part._value} into {x._value}{ranges} : {part._type} into"
    return _tensor.emit(operation, x.shape, x.dtype)


def check_places(index: Tensor, size: Extent, wrap: bool) -> Tensor:
    """`index` as int64, counted from the start. The kernel fails if it is out of range."""
    return _views.take(_pointwise.arange(size), 0, [index], wrap)


def scatter(
    x: Tensor, starts: Sequence["Extent | Tensor"], parts: Tensor, axis: int, add: bool = False
) -> Tensor:
    """`x` with each slice of `parts` along `axis` at `starts`.

    A start that differs among them is a vector from `check_places`.
    """
    if 0 in parts.shape or 0 in x.shape:
        return x

    def put(number: Size, whole: Tensor) -> Tensor:
        def look_up(places: Tensor) -> Size:
            trace = current()
            read = f"tensor.extract {places._value}[{trace.index(number)}] : {places._type}"
            place = trace.hoist(f"arith.index_cast {trace.hoist(read)} : i64 to index")
            return _sizes.of(_sizes.Symbol("place", lambda: place))

        at = [look_up(start) if isinstance(start, Tensor) else start for start in starts]
        part = _views.narrow(parts, axis, number, 1)
        old = whole
        for own, (start, size) in enumerate(zip(at, part.shape, strict=True) if add else ()):
            old = _views.narrow(old, own, start, size)
        return insert(part + old if add else part, whole, at)

    return _repeat(parts.shape[axis], x, put)


def running_sum(x: Tensor) -> Tensor:
    """Along the middle one of three axes."""
    trace, type_ = current(), DTYPES[x.dtype].mlir

    def sum_line(outer: Size, inner: Size, sums: Tensor) -> Tensor:
        def add(counter: str, own: str, total: str) -> list[str]:
            at = trace.index(outer), counter, trace.index(inner)
            total = _pointwise.combine("add", x.dtype, total, _read(x, *at))
            return [
                trace.emit(f"tensor.insert {total} into {own}[{', '.join(at)}] : {x._type}"),
                total,
            ]

        state = [(sums._value, x._type), (trace.scalar(0, x.dtype), type_)]
        return Tensor(_count_to(x.shape[1], state, add)[0], x.shape, x.dtype)

    def sum_lines(outer: Size, sums: Tensor) -> Tensor:
        return _repeat(x.shape[2], sums, lambda inner, own: sum_line(outer, inner, own))

    return x if 0 in x.shape else _repeat(x.shape[0], _tensor.empty(x.shape, x.dtype), sum_lines)


def argsort(keys: Tensor) -> Tensor:
    """The stable, rising order of a vector of integers, by merging runs of doubling length."""
    trace, (count,) = current(), keys.shape
    type_ = _trace.tensor_type([2, count], "int64")

    def op(name: str, *operands: str) -> str:
        return trace.emit(f"arith.{name} {', '.join(operands)} : index")

    def merge_runs(round_: str, order: str) -> list[str]:
        one, size = trace.index(1), trace.index(count)
        width, source = op("shli", one, round_), op("andi", round_, one)

        def peek(order: str, at: str) -> tuple[str, str]:
            at = op("minui", at, trace.index(count - 1))
            place = trace.emit(f"tensor.extract {order}[{source}, {at}] : {type_}")
            return place, _read(keys, trace.emit(f"arith.index_cast {place} : i64 to index"))

        def merge(start: str, order: str) -> list[str]:
            middle = op("minui", op("addi", start, width), size)
            end = op("minui", op("addi", middle, width), size)

            def move(at: str, order: str, left: str, right: str) -> list[str]:
                (a, key_a), (b, key_b) = peek(order, left), peek(order, right)
                is_less = _pointwise.combine("lt", keys.dtype, key_b, key_a)
                wanted = _pointwise.combine("or", "bool", is_less, op("cmpi eq,", left, middle))
                takes = _pointwise.combine("and", "bool", wanted, op("cmpi ult,", right, end))
                place = trace.emit(f"arith.select {takes}, {b}, {a} : i64")
                target = op("xori", source, one)
                return [
                    trace.emit(f"tensor.insert {place} into {order}[{target}, {at}] : {type_}"),
                    op("select", takes, left, op("addi", left, one)),
                    op("select", takes, op("addi", right, one), right),
                ]

            return _loop(
                start, end, one, [(order, type_), (start, "index"), (middle, "index")], move
            )[:1]

        return _loop(trace.index(0), size, op("addi", width, width), [(order, type_)], merge)

    order = _views.broadcast(_pointwise.arange(count), [2, count])
    if count == 0:
        return order[0]
    # An even number of rounds ends in the first row.
    zeros = trace.emit(f"math.ctlz {trace.scalar(count, 'int64')} : i64")
    bits = op("subi", trace.index(65), trace.emit(f"arith.index_cast {zeros} : i64 to index"))
    rounds = op("andi", bits, trace.index(~1))
    (result,) = _loop(trace.index(0), rounds, trace.index(1), [(order._value, type_)], merge_runs)
    return Tensor(result, order.shape, "int64")[0]
