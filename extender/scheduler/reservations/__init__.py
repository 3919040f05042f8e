"""The creation, expiry and limits of every reservation."""
