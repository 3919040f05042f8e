"""Immutable values: API types, nodes, pods, the placement spec, quantities and settings."""
