"""What flowlab raises and warns."""

from typing import Any


class InputError(ValueError):
    """Bad input. The message gives the value received and the one expected."""


class AccuracyError(ArithmeticError):
    """The digits asked for could not be confirmed.

    `run` is the best `Trajectory` found, if there is one, and `digits` is how far it can be trusted.
    """

    def __init__(self, message: str, run: Any = None, digits: float = 0.0) -> None:
        super().__init__(message)
        self.run = run
        self.digits = digits


class FlowWarning(UserWarning):
    """A result that needs a second look: a run that was cut short, or a float that may be rounded."""
