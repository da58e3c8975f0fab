"""The failures that the commands report as one message, without a traceback."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real

#: The most that a count may be, by the last part of its name. More would not fit in memory.
LIMITS = {
    "batch_size": 2**16,
    "blocks": 1000,
    "charts": 1000,
    "components": 4096,
    "count": 10**8,
    "depth": 64,
    "dim": 256,
    "features": 8192,
    "latent": 4096,
    "members": 64,
    "modes": 10_000,
    "paths": 2**20,
    "threads": 1024,
    "width": 8192,
}


class InputError(ValueError):
    """A file, setting or argument is wrong. The message names the cause and the remedy."""


class NumericalError(RuntimeError):
    """Training diverged or a solve failed, so there is no result."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest valid one."""
    options = sorted(known)
    # A dotted option is also known by its last part.
    aliases = {option.rpartition(".")[2]: option for option in options} | {o: o for o in options}
    nearest = [aliases[close] for close in difflib.get_close_matches(str(name), aliases, n=1)]
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = f"Choose from: {', '.join(options)}." if len(options) <= 20 else "See --help."
    return InputError(f"Unknown {kind} {name!r}.{hint} {listed}")


def require_choice(kind: str, name: object, known: Iterable[str]) -> None:
    options = list(known)
    if name not in options:
        raise unknown_name(kind, name, options)


def _require_within_limit(name: str, value: int) -> None:
    if value > (limit := LIMITS.get(name.rpartition(".")[2], value)):
        raise InputError(f"{name} is {value:,}, and the limit is {limit:,}.")


def require_positive(**values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise InputError(f"{name} must be a positive number, but it is {value!r}.")


def require_count(minimum: int = 1, /, **values: object) -> None:
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
            raise InputError(
                f"{name} must be a whole number of at least {minimum}, but it is {value!r}."
            )
        _require_within_limit(name, int(value))


def require_flag(**values: object) -> None:
    """A text such as "no" would count as true."""
    for name, value in values.items():
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, but it is {value!r}.")


def require_share(**values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise InputError(f"{name} must be between 0 and 1, but it is {value!r}.")
