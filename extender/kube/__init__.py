"""Clients of the Kubernetes API server."""
