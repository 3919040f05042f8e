"""Stowage: a Kubernetes scheduler extender that schedules pods by measured load and locality."""

__version__ = "0.1.0"
