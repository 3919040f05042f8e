"""Run a benchmark with `python -m benchmarks.NAME`. Most start a real control plane on loopback."""
