"""Capacity accounting and domain planning for colocated groups."""
