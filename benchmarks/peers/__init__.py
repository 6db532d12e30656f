"""The same training run in each library. Only the benchmarks install the peers."""
