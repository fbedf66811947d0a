"""Finds the inputs that a graph overwrites in part, as it does a cache.

A kernel may write those itself. If it then fails, PyTorch repeats the call, so the old values must
matter only where they stay.
"""

from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from braid.pytorch._importer import is_size, is_view, lowering_name, memory_order, traced


class Update(NamedTuple):
    target: Node
    # The ops from the input to its new value, which is the last of them.
    steps: list[Node]
    # The op that copies that value back.
    copy: Node


def _overwrites(node: Node) -> bool:
    name = lowering_name(node)
    if name == "index_put":
        adds = node.kwargs.get("accumulate", len(node.args) > 3 and node.args[3])
        return not adds and all(x is None or traced(x).dtype != torch.bool for x in node.args[1])
    return name in ("index_copy", "slice_scatter")


def _is_placed(view: Node, steps: list[Node]) -> bool:
    """Whether `view` of an old value only gives a shape, or goes back to where it came from."""

    def goes_back(part: Node) -> bool:
        return lowering_name(view) == "slice.Tensor" and all(
            lowering_name(x) == "slice_scatter"
            and x.args[0] is view.args[0]
            and x.args[0] is not part
            and x.args[2:] == view.args[1:]
            and not x.kwargs
            for x in part.users
        )

    for user in view.users:
        if is_size(user):
            continue
        if user.all_input_nodes[0] is not view or sum(x is view for x in user.args) > 1:
            return False
        if _overwrites(user) and goes_back(user):
            steps.append(user)
        elif lowering_name(user) != "copy" and not (is_view(user) and _is_placed(user, steps)):
            return False
    return True


def _is_returned(node: Node) -> bool:
    return any(x.op == "output" or (is_view(x) and _is_returned(x)) for x in node.users)


def _follow(copy: Node) -> Update | None:
    target, value = copy.args[:2]
    fake = traced(target)
    if (
        target.op != "placeholder"
        or memory_order(fake) is None
        or value is target
        or _is_returned(value)
    ):
        return None
    chain: list[Node] = []
    while value is not target:
        if not _overwrites(value):
            return None
        chain.insert(0, value)
        value = value.args[0]
    inner: list[Node] = []
    for old, new in zip([target, *chain], chain, strict=False):
        if sum(x is old for x in new.args) > 1 or not all(
            x is new or x is copy or is_size(x) or (is_view(x) and _is_placed(x, inner))
            for x in old.users
        ):
            return None
    return Update(target, inner + chain, copy)


def find_updates(graph: Graph) -> list[Update]:
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    return [update for update in map(_follow, copies) if update]
