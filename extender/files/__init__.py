"""Readers of settings files, snapshots and manifests."""
