"""The error that this package raises for bad input."""

from ..errors import flag

__all__ = ["DataError", "flag"]


class DataError(ValueError):
    """The input cannot be used. The message gives the file, the line, the cause and the fix."""
