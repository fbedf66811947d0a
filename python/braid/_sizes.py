"""Sizes that are known only at run time.

A size is a polynomial over atoms, in a normal form. Two spellings of one product are then equal,
which is what lets a reshape of dynamic sizes be matched group by group.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NoReturn, TypeAlias

Extent: TypeAlias = "int | Size"

_numbers = itertools.count()


@dataclass(frozen=True)
class Symbol:
    name: str = field(compare=False)
    # Gives the MLIR operation that computes it, or a value that holds it.
    define: Callable[[], str] = field(compare=False, repr=False)
    # A shape is never negative, but an integer that a caller passes may be.
    signed: bool = field(default=False, compare=False)
    number: int = field(default_factory=lambda: next(_numbers))


@dataclass(frozen=True)
class Apply:
    """What is no polynomial: an op of `arith` on two sizes."""

    op: str
    lhs: Extent
    rhs: Extent


Atom: TypeAlias = Symbol | Apply
Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True, repr=False)
class Size:
    """A dynamic size. It takes part in arithmetic, but Python cannot branch on it."""

    __module__ = "braid"

    terms: frozenset[tuple[Monomial, int]]

    def __add__(self, other: Extent) -> Extent:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _collect(itertools.chain(terms(self), terms(other)))

    def __mul__(self, other: Extent) -> Extent:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _collect((a + b, x * y) for a, x in terms(self) for b, y in terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other if isinstance(other, int | Size) else NotImplemented

    def __rsub__(self, other: int) -> Extent:
        return -self + other

    def __floordiv__(self, other: Extent) -> Extent:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Extent:
        return floor_divide(other, self)

    def __bool__(self, *_: object) -> NoReturn:
        raise TypeError(f"the size {self} is known only at run time, so Python cannot use it")

    __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__

    def __repr__(self) -> str:
        def spell(atom: Atom) -> str:
            return atom.name if isinstance(atom, Symbol) else f"{atom.op}({atom.lhs}, {atom.rhs})"

        return " + ".join(
            " * ".join([str(factor)] * (factor != 1 or not atoms) + [spell(x) for x in atoms])
            for atoms, factor in terms(self)
        )


def _rank(atom: Atom) -> tuple[int, str]:
    """An order that is the same in every process, as the text is the key of the cache."""
    return (atom.number, "") if isinstance(atom, Symbol) else (-1, repr(atom))


def of(atom: Atom) -> Size:
    return Size(frozenset({((atom,), 1)}))


def terms(size: Extent) -> list[tuple[Monomial, int]]:
    if isinstance(size, int):
        return [((), size)]
    return sorted(size.terms, key=lambda term: [_rank(atom) for atom in term[0]])


def _collect(parts: Iterator[tuple[Monomial, int]]) -> Extent:
    sums: Counter[Monomial] = Counter()
    for atoms, factor in parts:
        sums[tuple(sorted(atoms, key=_rank))] += factor
    kept = {atoms: factor for atoms, factor in sums.items() if factor}
    return Size(frozenset(kept.items())) if any(kept) else kept.get((), 0)


def floor_divide(size: Extent, divisor: Extent, is_count: bool = False) -> Extent:
    """With `is_count` the divisor counts elements, and dividing by none leaves `size`."""
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    (atoms, factor), *others = terms(divisor)
    if not others and all(x % factor == 0 and Counter(atoms) <= Counter(a) for a, x in terms(size)):
        return _collect(
            (tuple((Counter(a) - Counter(atoms)).elements()), x // factor) for a, x in terms(size)
        )
    return of(Apply("floordivsi", size, most(divisor, 1) if is_count else divisor))


def _is_natural(size: Extent) -> bool:
    """Whether `size` is known not to be negative."""

    def holds(atom: Atom) -> bool:
        if isinstance(atom, Symbol):
            return not atom.signed
        return (any if atom.op == "maxsi" else all)(map(_is_natural, (atom.lhs, atom.rhs)))

    return all(factor >= 0 and all(map(holds, atoms)) for atoms, factor in terms(size))


def least(a: Extent, b: Extent) -> Extent:
    return a if _is_natural(b - a) else b if _is_natural(a - b) else of(Apply("minsi", a, b))


def most(a: Extent, b: Extent) -> Extent:
    return a if _is_natural(a - b) else b if _is_natural(b - a) else of(Apply("maxsi", a, b))


def symbols(size: Extent) -> set[Symbol]:
    found: set[Symbol] = set()
    for atom in (atom for atoms, _ in terms(size) for atom in atoms):
        found |= {atom} if isinstance(atom, Symbol) else symbols(atom.lhs) | symbols(atom.rhs)
    return found
