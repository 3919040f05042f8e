"""Dynamic Resource Allocation: devices, their claims, and how many are free on each node."""
