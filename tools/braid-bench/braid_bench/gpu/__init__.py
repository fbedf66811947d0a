"""Checks and times prebuilt kernels on a GPU machine that has PyTorch and no MLIR."""
