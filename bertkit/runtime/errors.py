"""The errors that a user can mend."""


class UsageError(ValueError):
    """A command cannot be carried out as given. The message says why and what to do."""


class BadInput(UsageError):
    """It knows its row, so that a command can name the line."""

    def __init__(self, name: str, row: int | None, cause: str) -> None:
        super().__init__(f"{name}{'' if row is None else f', row {row}'}: {cause}")
        self.name, self.row, self.cause = name, row, cause
