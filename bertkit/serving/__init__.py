"""SavedModels: writing them, and predicting with the code that they hold."""

from .export import export

__all__ = ["export"]
