"""The scheduling pipeline: which node a pod gets, and why."""
