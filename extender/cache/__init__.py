"""The cluster cache, updated incrementally from watch events and usage samples."""
