"""The loss at any times, with the run's digits however small it is."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import AccuracyError, InputError
from flowlab.numbers.types import ExactArray
from flowlab.results.flow_record import FlowRecord
from flowlab.results.reading.samples import loss_of, sample
from flowlab.results.record import Record

# A loss whose digits are in doubt is compared with that of a run with so many more, and then twice as many.
_MORE_DIGITS = 5


def checked_losses(record: FlowRecord, times: list[mpfr], refined: Callable[[int], Record]) -> ExactArray:
    """The loss at each time, to the run's digits.

    The digits of the state do not give those of a small loss. Where they are in doubt, `refined(digits)`
    makes the run again with more.
    """
    with record.solution.precision():
        found, noise = sample(record, loss_of(record), times)
        digits, goal = record.problem.accuracy.digits, record.problem.accuracy.goal
        in_doubt = np.flatnonzero(noise > goal * abs(found))
    if digits is None:
        return found
    most, more = min(record.formulation.most_digits - 12, 100), _MORE_DIGITS
    while len(in_doubt):
        try:
            if digits >= most:
                raise InputError(f"a run of this model has at most {most} digits")
            digits = min(digits + more, most)
            finer = refined(digits)
        except (AccuracyError, InputError) as error:
            raise AccuracyError(
                f"at t = {float(times[in_doubt[0]]):.6g} the loss lies below what the digits of the state "
                f"resolve, and a finer run cannot be had: {error}. Ask for an earlier time"
            ) from None
        assert isinstance(finer, FlowRecord)
        with finer.solution.precision():
            before = found[in_doubt]
            values, noise = sample(finer, loss_of(finer), [times[k] for k in in_doubt])
            found[in_doubt] = values
            more *= 2
            in_doubt = in_doubt[np.minimum(noise, abs(values - before)) > goal * abs(values)]
    return found
