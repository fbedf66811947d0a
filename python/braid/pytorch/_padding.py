"""Tells the compiler which padded positions nobody wants."""

import itertools
import traceback
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import GraphModule, Node

from braid.pytorch._decompositions import KEY_PADDING


def returns_to_caller(module: GraphModule) -> bool:
    """Whether no more of the compiled model runs behind this graph of Dynamo's.

    Otherwise its results may still be mixed along the sequence.
    """
    if module.compile_subgraph_reason.graph_break:
        return False
    frames = [
        (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
        for frame, _ in traceback.walk_stack(None)
    ]
    start = max(i for i, x in enumerate(frames) if x[0] == "torch._dynamo.convert_frame")
    callers = list(itertools.dropwhile(lambda x: x[1] != "compile_wrapper", frames[:start:-1]))
    callee = InstructionTranslator.current_tx().f_code.co_name
    for owner, name in reversed(callers):
        only_calls = owner.startswith(("torch._dynamo.", "torch.nn.modules.module"))
        # What follows a graph break is a function of its own, and the last call of its caller.
        if not only_calls and not callee.startswith("torch_dynamo_resume_in"):
            return False
        callee = name
    return True


def _find_in_frame(path: str) -> Any:
    """The module that Dynamo knows by `path`, which is the code that reaches it."""
    output = InstructionTranslator.current_tx().output
    try:
        return eval(path, {"L": output.local_scope, "G": output.global_scope})
    except (AttributeError, LookupError, NameError, SyntaxError):
        return None


def _find_skipped(mask: Any) -> Any:
    """Eager PyTorch skips the padding of a batch only if all of it is on the right."""
    hidden = mask != 0
    on_right = torch.arange(mask.shape[1], device=mask.device) >= (~hidden).sum(1, keepdim=True)
    return hidden & (hidden == on_right).all()


def _hide(mask: Any, skipped: Any) -> Any:
    """The same keys as `mask` hides, but spelled so that `skipped` is seen to be among them."""
    return (mask != 0) | skipped


def _zero(x: Any, skipped: Any) -> Any:
    return x.masked_fill(skipped[..., None], 0)


def _get_encoder(layer: Node) -> tuple[str, str] | None:
    """The call, and the path, of the `TransformerEncoder` that ran `layer`."""
    stack = list(layer.meta.get("nn_module_stack", {}).items())[-2:-1]
    is_encoder = stack and stack[0][1][1] is torch.nn.TransformerEncoder
    return (stack[0][0], stack[0][1][0]) if is_encoder else None


def match_eager_encoders(module: GraphModule) -> None:
    """A `TransformerEncoder` gives zeros at padded positions, but not while it is traced."""
    graph = module.graph
    fused = graph.find_nodes(op="call_function", target=torch._transformer_encoder_layer_fwd)
    for owner, group in itertools.groupby(fused, _get_encoder):
        layers = list(group)
        encoder: Any = owner and _find_in_frame(owner[1])
        if (
            not getattr(encoder, "use_nested_tensor", False)
            or len(layers) != len(encoder.layers)
            or any(x.args[-1] != KEY_PADDING or x.kwargs for x in layers)
            or torch.is_autocast_enabled()
        ):
            continue
        with graph.inserting_before(layers[0]):
            skipped = graph.call_function(_find_skipped, (layers[0].args[-2],))
            mask = graph.call_function(_hide, (layers[0].args[-2], skipped))
        for layer in layers:
            layer.update_arg(len(layer.args) - 2, mask)
        with graph.inserting_after(layers[-1]):
            zeroed = graph.call_function(_zero, (layers[-1], skipped))
        layers[-1].replace_all_uses_with(zeroed)
        zeroed.update_arg(0, layers[-1])
        module.recompile()
