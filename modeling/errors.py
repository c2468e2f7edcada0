"""The error that this package raises for bad input."""


class ModelError(ValueError):
    """A config or checkpoint cannot be used. The message says why and what to do."""
