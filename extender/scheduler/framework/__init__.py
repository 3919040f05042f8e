"""Cycle state, statuses and the interfaces that plugins use."""
