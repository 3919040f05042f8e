"""Report builders, shared by the JSON API and the commands that read a snapshot."""
