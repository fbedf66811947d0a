"""Whole models with seeded weights through `torch.compile`, in f32, bf16 or int8."""

import copy
import logging
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from braid_bench.models import onnxruntime_call
from braid_bench.workload import Contender, Workload, import_torch
from braid_testing.elements import Array, relative_error

# By a shape's first word: the class in `transformers`, and what differs from its default.
_TRANSFORMERS: dict[str, tuple[str, dict[str, Any]]] = {
    "bert": ("BertModel", {}),
    "minilm": (
        "BertModel",
        {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6},
    ),
    "gpt2": ("GPT2LMHeadModel", {"use_cache": False}),
    "vit": ("ViTForImageClassification", {"num_labels": 1000}),
    # The sizes of SmolLM-135M.
    "llama": (
        "LlamaModel",
        {
            "hidden_size": 576,
            "intermediate_size": 1536,
            "num_hidden_layers": 30,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "vocab_size": 49152,
            "use_cache": False,
        },
    ),
}
_TIMM = {"resnet": "resnet50", "mobilenetv2": "mobilenetv2_100", "efficientnet": "efficientnet_b0"}
# A result in bf16 may be this many times as far from that in f32 as eager PyTorch's is.
_BF16_SLACK = 3
# The peers have one scale for a whole tensor, where torchao has one for each row.
_INT8_SLACK = 6


def _build(torch: Any, family: str, example: Any) -> Any:
    """A module from one tensor to one tensor."""
    torch.manual_seed(0)
    if family in _TIMM:
        import timm

        # Norms that start as zeros, or with no statistics, would hide most layers from the check.
        model = timm.create_model(_TIMM[family])
        for norm in (x for x in model.modules() if isinstance(x, torch.nn.BatchNorm2d)):
            norm.weight.clamp_(min=0.25)
            norm.momentum = None
        model.train()(example)
        return model.eval()

    import transformers

    class FirstResult(torch.nn.Module):  # type: ignore[misc]
        def forward(self, x: Any) -> Any:
            return self.model(x)[0]

    name, changes = _TRANSFORMERS[family]
    kind, wrapper = getattr(transformers, name), FirstResult()
    wrapper.model = kind(kind.config_class(**changes))
    return wrapper.eval()


def _stop_at_warning(record: logging.LogRecord) -> bool:
    """The backend leaves a graph that it cannot compile to PyTorch, which would then be timed."""
    if record.levelno >= logging.WARNING:
        raise RuntimeError(record.getMessage())
    return True


def _to_array(result: Any) -> Array:
    array: Array = result.float().numpy()
    return array


class TorchModel(Workload):
    """The model's export for the peers stays in `folder`."""

    tolerance = 1e-3
    # OpenVINO's name for the type that it computes in.
    precision = "f32"

    def __init__(self, target: str, name: str, shape: Sequence[int], folder: Path):
        super().__init__(target)
        torch = import_torch(1)
        from torch.nn.attention import SDPBackend, sdpa_kernel
        from torch.utils.flop_counter import FlopCounterMode

        self.family, self.autocast = name.partition("-")[0], name.endswith("-autocast")
        self.path = folder / f"seeded-{self.family}-{'x'.join(map(str, shape))}" / "model.onnx"
        self.input = torch.from_numpy(
            self.random(*shape) if len(shape) == 4 else self._random.integers(1000, 30_000, shape)
        )
        self.model = _build(torch, self.family, self.input)
        # The counter does not know the fused attention of CPUs.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self.expected = _to_array(self.model(self.input))
        self.flops = counter.get_total_flops()

    def operands(self) -> tuple[Any, Any]:
        """The model and the input as PyTorch and Braid get them."""
        return self.model, self.input

    def contender(self, name: str, threads: int) -> Contender:
        torch = import_torch(threads)
        if name in ("onnxruntime", "openvino"):
            start = onnxruntime_call if name == "onnxruntime" else self.openvino_call
            return Contender(start(self.export(), self.input.numpy(), threads), self.expected)

        import torch._inductor.config as inductor

        model, x = self.operands()
        if name == "braid":
            # It comes first. Dynamo would run eagerly after too many variants of one function.
            torch.compiler.reset()
        elif name != "braid-default" and self.family in _TIMM:
            model = copy.deepcopy(model).to(memory_format=torch.channels_last)
            x = x.contiguous(memory_format=torch.channels_last)
        if name.startswith("braid"):
            logging.getLogger("braid").addFilter(_stop_at_warning)
            model = torch.compile(model, backend="braid", options={"freezing": name == "braid"})
        elif name != "pytorch":
            model = torch.compile(model)

        def run() -> Any:
            if not self.autocast:
                return model(x)
            with torch.autocast("cpu"):
                return model(x)

        began = time.perf_counter()
        with inductor.patch(freezing=True):
            run()
        return Contender(run, self.expected, _to_array, time.perf_counter() - began)

    def export(self) -> Path:
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
                whole = Path(folder, self.path.name)
                with warnings.catch_warnings(action="ignore"):
                    import torch

                    torch.onnx.export(
                        self.model, (self.input,), whole, verbose=False, external_data=False
                    )
                os.replace(whole, self.path)
        return self.path

    def openvino_call(self, path: Path, x: Array, threads: int) -> Callable[[], Any]:
        import openvino

        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": self.precision,
            "INFERENCE_NUM_THREADS": threads,
            # It would pin the thread that calls all contenders.
            "ENABLE_CPU_PINNING": False,
        }
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


class Bf16Model(TorchModel):
    """After `model.bfloat16()`, or under `torch.autocast`. OpenVINO narrows the f32 export."""

    precision = "bf16"

    def __init__(self, target: str, name: str, shape: Sequence[int], folder: Path):
        super().__init__(target, name, shape, folder)
        self.narrow = self.model, self.input
        if not self.autocast:
            x = self.input.bfloat16() if self.input.is_floating_point() else self.input
            self.narrow = copy.deepcopy(self.model).bfloat16(), x
        eager = _to_array(self.contender("pytorch", 1).run())
        self.tolerance = _BF16_SLACK * relative_error(eager, self.expected)

    def operands(self) -> tuple[Any, Any]:
        return self.narrow


class Int8Model(TorchModel):
    """With torchao's dynamic int8. The other peers get their own vendor's dynamic quantisation."""

    def __init__(self, target: str, name: str, shape: Sequence[int], folder: Path):
        super().__init__(target, name, shape, folder)
        from torchao import quantization

        self.narrow = copy.deepcopy(self.model)
        quantization.quantize_(self.narrow, quantization.Int8DynamicActivationInt8WeightConfig())
        eager = _to_array(self.narrow(self.input))
        self.tolerance = _INT8_SLACK * relative_error(eager, self.expected)

    def operands(self) -> tuple[Any, Any]:
        return self.narrow, self.input

    def contender(self, name: str, threads: int) -> Contender:
        if name != "pytorch":
            return super().contender(name, threads)
        torch = import_torch(threads)
        with warnings.catch_warnings(action="ignore"):
            model = torch.ao.quantization.quantize_dynamic(self.model, {torch.nn.Linear})
        return Contender(lambda: model(self.input), self.expected, _to_array)

    def export(self) -> Path:
        """ONNX Runtime runs this faster after PyTorch's older exporter."""
        import torch
        from onnxruntime.quantization import quantize_dynamic

        path = self.path.with_name("int8.onnx")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile() as file, warnings.catch_warnings(action="ignore"):
            torch.onnx.export(self.model, (self.input,), file.name, dynamo=False, opset_version=17)
            quantize_dynamic(Path(file.name), path)
        return path
