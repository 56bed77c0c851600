"""The errors that a user can put right."""

import re

_PASSWORD = re.compile(
    r"""(\w:/{1,2}[^\s:/]*:)[^\n]*(?=@)|(password ?= ?)(?:'[^']*'|[^\s&]+)""", re.IGNORECASE
)


class UserError(ValueError):
    """A mistake in a flag, a path or a file's content.

    The message is one or two lines that name the file, the column or row, and the remedy. It never quotes
    a note. Commands print it without a traceback.
    """

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


def without_passwords(message: str) -> str:
    """A message may quote a database's address that was given in the wrong place."""
    return _PASSWORD.sub(r"\1\2***", message)
