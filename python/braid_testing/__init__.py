"""What the end-to-end tests and the benchmarks share: building IR and calling kernels."""
