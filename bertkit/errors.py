"""The error that this package raises for bad input."""


class UsageError(ValueError):
    """A command cannot be carried out as given. The message says why and what to do."""
