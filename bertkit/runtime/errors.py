"""The errors that a user can fix."""


class UsageError(ValueError):
    """Invalid input or options. The message gives the cause and the fix."""


class BadInput(UsageError):
    """An invalid value in one input. It records the row, so that a command can report the line."""

    def __init__(self, name: str, row: int | None, cause: str) -> None:
        super().__init__(f"{name}{'' if row is None else f', row {row}'}: {cause}")
        self.name, self.row, self.cause = name, row, cause

    def __reduce__(self) -> tuple[type, tuple[str, int | None, str]]:
        return type(self), (self.name, self.row, self.cause)  # so that a pool can pass it on
