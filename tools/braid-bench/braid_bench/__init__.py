"""Times Braid beside its peers. docs/benchmarks.md gives the method."""
