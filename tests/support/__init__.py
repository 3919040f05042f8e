"""Support modules for the tests and benchmarks."""
