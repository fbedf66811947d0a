"""Exports whole models to linalg with torch-mlir, with inputs and PyTorch's outputs.

    python export_models.py FOLDER [NAME ...]

writes `FOLDER/NAME/model.mlirbc` (entry `main`), `input0.npy` and `output0.npy`.
Needs `torch`, `torch-mlir`, `transformers` and `mlir-opt-22`. Weights are seeded, so nothing
is downloaded and `build(NAME)` gives a benchmark peer the very same model.
"""

import argparse
import importlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch


class _TensorModel(torch.nn.Module):  # type: ignore[misc]
    """Gives a Hugging Face model one tensor in and one tensor out."""

    def __init__(self, model: torch.nn.Module, causal: bool) -> None:
        super().__init__()
        self.model = model
        self.causal = causal

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        # Without a mask a decoder looks for packed sequences with a cumulative sum, which
        # torch-mlir leaves in a dialect of its own.
        mask = {"attention_mask": torch.ones_like(inputs)} if self.causal else {}
        hidden: torch.Tensor = self.model(inputs, **mask).last_hidden_state
        return hidden


@dataclass(frozen=True)
class Recipe:
    """How to build one model: `family` names its `transformers` classes."""

    family: str
    config: dict[str, Any]
    example: Callable[[], torch.Tensor]
    causal: bool = False


def _tokens(length: int) -> Callable[[], torch.Tensor]:
    return lambda: torch.randint(0, 30_000, (1, length))


def _image() -> torch.Tensor:
    return torch.randn(1, 3, 224, 224)


_SMALL_LLAMA = {
    "hidden_size": 512,
    "intermediate_size": 1408,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "use_cache": False,
}

RECIPES = {
    "bert-128": Recipe("Bert", {}, _tokens(128)),
    "bert-512": Recipe("Bert", {}, _tokens(512)),
    "gpt2": Recipe("GPT2", {"use_cache": False}, _tokens(128), causal=True),
    "vit": Recipe("ViT", {}, _image),
    "llama": Recipe("Llama", _SMALL_LLAMA, _tokens(128), causal=True),
    "resnet-50": Recipe("ResNet", {}, _image),
}


def _perturb_vectors(model: torch.nn.Module) -> None:
    """Biases and norms start as all 0 or all 1, which would hide a mixed-up column."""
    for tensor in model.state_dict().values():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor.add_(0.2 * torch.rand_like(tensor) - 0.1)


def build(name: str, layers: int | None = None) -> tuple[torch.nn.Module, torch.Tensor]:
    """Returns the seeded model `name` and its input; `layers` resizes a transformer."""
    transformers = importlib.import_module("transformers")
    recipe = RECIPES[name]
    torch.manual_seed(0)
    config = getattr(transformers, f"{recipe.family}Config")(**recipe.config)
    if layers is not None:
        config.num_hidden_layers = layers
    model = _TensorModel(getattr(transformers, f"{recipe.family}Model")(config), recipe.causal)
    _perturb_vectors(model)
    return model.eval().requires_grad_(False), recipe.example()


def export(model: torch.nn.Module, example: torch.Tensor, folder: Path) -> None:
    """Writes `model` as linalg on tensors, with `example` and PyTorch's result for it."""
    fx = importlib.import_module("torch_mlir.fx")
    folder.mkdir(parents=True, exist_ok=True)
    # The importer looks buffers up in the state dict, which omits those not persistent.
    for part in model.modules():
        for name, buffer in list(part.named_buffers(recurse=False)):
            part.register_buffer(name, buffer, persistent=True)
    with torch.no_grad():
        np.save(folder / "input0.npy", example.numpy())
        np.save(folder / "output0.npy", model(example).numpy())
        module = fx.export_and_import(model, example, output_type="linalg-on-tensors")
    # torch-mlir is built on a newer MLIR, whose bytecode 22 cannot read; its text it can.
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".mlir") as text:
        module.operation.print(file=text, binary=True)
        text.flush()
        converter = shutil.which("mlir-opt-22") or "mlir-opt"
        subprocess.run(
            [converter, "--emit-bytecode", text.name, "-o", folder / "model.mlirbc"], check=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(RECIPES))
    parser.add_argument("--layers", type=int, help="number of transformer layers")
    args = parser.parse_args()
    for name in args.names:
        if name not in RECIPES:
            parser.error(f"unknown model '{name}'; choose from {', '.join(RECIPES)}")
    for name in args.names or RECIPES:
        print(f"exporting {name}", flush=True)
        export(*build(name, args.layers), args.folder / name)


if __name__ == "__main__":
    main()
