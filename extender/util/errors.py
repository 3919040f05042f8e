"""User-facing errors."""


class StowageError(Exception):
    """An error that the user can fix. Its message names the cause, and no traceback is printed."""


class InputError(StowageError, ValueError):
    """An invalid value, file or request."""


def quote_value(value: object, limit: int = 60) -> str:
    """Return untrusted `value` quoted, escaped and truncated to `limit` characters for a one-line message."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")
