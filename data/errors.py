"""The error that this package raises for bad input."""

from ..errors import flag

__all__ = ["DataError", "flag"]


class DataError(ValueError):
    """A file cannot be used. The message gives the place, the cause and the fix."""
