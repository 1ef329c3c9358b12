"""The exceptions and the warning that users can catch."""

from typing import Any


class InputError(ValueError):
    """Bad input. The message gives the value received and the one expected.

    Examples
    --------
    >>> try:
    ...     fl.solve(lambda t, y: -y, (0, 1), [1], digits=1000)
    ... except fl.InputError as error:
    ...     print(error)
    digits is 1000; expected a whole number from 3 to 100
    """


class AccuracyError(ArithmeticError):
    """The digits asked for could not be confirmed or proved.

    Attributes
    ----------
    run : Trajectory or None
        The best run that was found, if there is one.
    digits : float
        The number of decimal digits to which `run` can be trusted.

    Examples
    --------
    A caller that can do with fewer digits may take the best run. Here the first attempt succeeds, and
    y(1) = 1/e.

    >>> try:
    ...     run = fl.solve(lambda t, y: -y, (0, 1), [1])
    ... except fl.AccuracyError as error:
    ...     if error.run is None or error.digits < 6:
    ...         raise
    ...     run = error.run
    >>> round(float(run.y[-1, 0]), 6)
    0.367879
    """

    def __init__(self, message: str, run: Any = None, digits: float = 0.0) -> None:
        super().__init__(message)
        self.run = run
        self.digits = digits


class FlowWarning(UserWarning):
    """A result that needs a second look: a run that was cut short, or a float that may be rounded.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     run = fl.solve(lambda t, y: -y, (0, 1000), [1], max_steps=2)
    >>> caught[0].category.__name__, bool(run.t[-1] < 1000)
    ('FlowWarning', True)
    """
