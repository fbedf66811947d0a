"""Whole models, which Braid and IREE get as torch-mlir exports them."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from braid_bench.workload import Contender, Workload, import_torch
from braid_testing.elements import Array


def onnxruntime_call(path: Path, x: Array, threads: int) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads may spin while it runs, but not into another contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)[0]


class Model(Workload):
    """Files made from the model stay in `folder`, as they take minutes to make."""

    tolerance = 1e-3

    def __init__(self, target: str, name: str, folder: Path):
        super().__init__(target)
        self.name, self.folder = name, folder
        self.source = folder / "model.mlirbc"
        if not self.source.exists():
            from export_models import export

            export(*self.pytorch, folder)
        self.input = np.load(folder / "input0.npy")
        self.expected = np.load(folder / "output0.npy")

    @cached_property
    def pytorch(self) -> tuple[Any, Any]:
        from export_models import build

        return build(self.name)

    def contender(self, name: str, threads: int) -> Contender:
        if name.startswith("braid"):
            return self.braid(name, self.source, [self.input], threads, self.expected)
        if name == "onnxruntime":
            return self.onnxruntime(threads)
        if name == "iree":
            return self.iree(threads)

        torch = import_torch(threads)
        model, example = self.pytorch
        if example.ndim == 4:
            model = model.to(memory_format=torch.channels_last)
            example = example.contiguous(memory_format=torch.channels_last)
        if name == "torch-compile":
            # Inductor builds the thread count into its code. Freezing lets it pack the weights.
            torch.compiler.reset()
            with torch._inductor.config.patch(freezing=True):
                model = torch.compile(model)
                model(example)
        return Contender(lambda: model(example), self.expected, torch.Tensor.numpy)

    def onnxruntime(self, threads: int) -> Contender:
        path = self.folder / "model.onnx"
        if not path.exists():
            model, example = self.pytorch
            import_torch(threads).onnx.export(model, (example,), path, verbose=False)
        return Contender(onnxruntime_call(path, self.input, threads), self.expected)

    def iree(self, threads: int) -> Contender:
        from iree import compiler, runtime

        path = self.folder / f"model-{self.target}.vmfb"
        if not path.exists():
            flags = [
                f"--iree-llvmcpu-target-cpu={self.target}",
                "--iree-opt-level=O3",
                "--iree-opt-data-tiling",
                "--iree-llvmcpu-stack-allocation-limit=1048576",
            ]
            # IREE is built on another MLIR, which reads this one's text but not its bytecode.
            with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".mlir") as text:
                subprocess.run(["braid-opt", self.source, "-o", text.name], check=True)
                path.write_bytes(
                    compiler.compile_file(text.name, target_backends=["llvm-cpu"], extra_args=flags)
                )
        runtime.flags.parse_flags(
            f"--task_topology_group_count={threads}", "--task_worker_stack_size=8388608"
        )
        # A driver reads those flags once, so the cached one will not do.
        device = runtime._binding.create_hal_driver("local-task").create_default_device()
        context = runtime.SystemContext(config=runtime.Config(device=device))
        context.add_vm_module(runtime.VmModule.mmap(context.instance, str(path)))
        main = context.modules.module["main"]
        return Contender(lambda: main(self.input).to_host(), self.expected)
