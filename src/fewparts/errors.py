"""The exceptions that the public API raises."""

from fewparts.redaction import redact_credentials


class InputError(ValueError):
    """The caller's input is invalid.

    The message is one line that names the file or parameter, the cause and the remedy. Passwords in
    URLs are redacted from it.
    """

    def __init__(self, message: str) -> None:
        super().__init__(redact_credentials(message))


class Cancelled(Exception):  # noqa: N818  # The name is part of the documented API.
    """Training was stopped by `Trainer.cancel`."""


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise `InputError` unless `value`, the argument for the option `name`, is in `choices`."""
    if value not in choices:
        raise InputError(f"{name} is {value!r}; choose from {', '.join(choices)}")
