"""Background tasks and leadership."""
