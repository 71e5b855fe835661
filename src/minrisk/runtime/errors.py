"""The errors and warnings that are particular to minrisk."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

# Whether messages name options as flags, and not as Python arguments.
ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


class DivergenceError(ArithmeticError):
    """Training moved away from the minimum instead of towards it.

    Attributes
    ----------
    history : dict of str to ndarray
        As in `Result`: the losses of each epoch, up to the one that failed.

    Examples
    --------
    >>> import minrisk as mr
    >>> try:
    ...     mr.Regressor(solver=mr.GD(learning_rate=50)).fit([[0], [1], [2]], [0, 1, 2])
    ... except mr.DivergenceError as error:
    ...     print(error.history["objective"][-1] > 1e6)
    True
    """

    def __init__(self, message: str, history: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.history = dict(history or {})


class DataWarning(UserWarning):
    """Some values could not be used as they were, such as categories not seen in training.

    Examples
    --------
    >>> import warnings, minrisk as mr
    >>> model = mr.Regressor().fit([["red"], ["blue"]] * 3, [1, 2] * 3)
    >>> with warnings.catch_warnings(action="ignore", category=mr.DataWarning):
    ...     model.predict([["green"]]).round(1)
    array([1.5])
    """


class InputWarning(DataWarning):
    """Rows to predict for hold what the training rows did not."""


class DriftWarning(InputWarning):
    """Rows to predict for are spread very differently from the training rows. It is a DataWarning.

    Examples
    --------
    >>> import warnings, minrisk as mr
    >>> model = mr.Regressor(regularizer=None).fit([[k] for k in range(99)], range(99))
    >>> with warnings.catch_warnings(action="ignore", category=mr.DriftWarning):
    ...     model.predict([[7]] * 50).round()[:2]
    array([7., 7.])
    """


class MissingTargetError(ValueError):
    """A file's column to predict was not named. On the command line, that is a missing option."""


class ConstantWarning(DataWarning):
    """Tuning found no use for the columns."""


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Quote the first few items for a message, and count the rest."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rows_named(numbers: Iterable[int]) -> str:
    """Such as "row 7" or "rows 7, 9"."""
    rows = list(map(int, numbers))
    return f"{'row' if len(rows) == 1 else 'rows'} {listing(rows)}"


def named(name: str) -> str:
    """What the user calls this option."""
    return f"--{name.replace('_', '-')}" if ON_COMMAND_LINE.get() else name


def option(name: str, value: object) -> str:
    """How the user would give this option, on the command line or in Python."""
    if not ON_COMMAND_LINE.get():
        return f"{name}={value!r}"
    flag, values = named(name), value if isinstance(value, list) else [value]
    if value is None:
        return f"{flag} none"
    if isinstance(value, bool):
        return flag if value else f"--no-{flag[2:]}"
    if all(isinstance(item, int) for item in values):
        return f"{flag} {','.join(map(str, values))}"
    return " ".join(f"{flag} {_quoted(str(item))}" for item in values)


def _quoted(word: str) -> str:
    """For a shell, and so that a word's own marks are not taken for the sentence's."""
    quoted = shlex.quote(word)
    return f"'{word}'" if quoted == word and (word.endswith(".") or "," in word) else quoted


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table as text. Each row is on an indented line, which starts with a line break."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("\n  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
