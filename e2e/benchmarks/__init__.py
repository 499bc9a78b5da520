"""The benchmarks that `e2e/bench` runs."""
