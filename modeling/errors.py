"""The error that this package raises for bad input."""

from ..errors import flag

__all__ = ["ModelError", "flag"]


class ModelError(ValueError):
    """A config or checkpoint cannot be used. The message says why and what to do."""
