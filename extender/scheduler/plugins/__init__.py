"""Filters and scorers, one concern to a module. `pipeline.py` lists them in order."""
