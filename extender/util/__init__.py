"""Errors, arrays, interning, deadlines and backoff: code that is not specific to scheduling."""
