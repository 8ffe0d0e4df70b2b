"""Exception types and validation of scalar arguments."""

import difflib
import math
import numbers
from collections.abc import Iterable


class InputError(ValueError):
    """Invalid input. The message states the parameter or location, the cause and the fix."""


class UnknownKeywordError(InputError, TypeError):
    """An unknown keyword argument. Python's own error for one is a TypeError."""


class CandidateOverflowError(Exception):
    """A join block's candidate count exceeds the buffer capacity. The caller splits the block."""

    def __init__(self, candidate_count: int, capacity: int) -> None:
        super().__init__(f"candidate_count={candidate_count} exceeds capacity={capacity}")
        self.candidate_count = candidate_count
        self.split_count = -(-2 * candidate_count // capacity)  # each part half full, on average


def make_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """Return an error that lists `choices` and suggests the closest match to `name`."""
    choices = list(choices)
    close_matches = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def check_count(name: str, value: object, maximum: int = 2**63 - 1) -> int:
    if not isinstance(value, int) and isinstance(value, numbers.Integral):
        value = int(value)
    if type(value) is not int or value < 1:
        raise InputError(f"{name} must be an integer, 1 or more; got {value!r:.60}.")
    if value > maximum:
        raise InputError(f"{name} is too large; the limit is {maximum:,}.")
    return value


def check_number(name: str, value: object) -> float:
    if type(value) is float or (isinstance(value, numbers.Real) and not isinstance(value, bool)):
        try:
            if math.isfinite(number := float(value)):
                return number
        except OverflowError:  # an int beyond the range of float64
            pass
    raise InputError(f"{name} must be a finite number; got {value!r:.60}.")


def check_fraction(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not (value > 0 and value < 1):  # type: ignore[operator]
        raise InputError(f"{name} must be strictly between 0 and 1; got {value!r:.60}.")
    return float(value)


def check_recall(value: object) -> float:
    if not 0 < (recall := check_number("recall", value)) <= 1:
        raise InputError(f"recall must be above 0 and at most 1, such as 0.99; got {value!r}.")
    return recall
