"""The errors and warnings that are particular to minrisk."""

from collections.abc import Iterable


class DivergenceError(ArithmeticError):
    """Training moved away from the minimum instead of towards it."""


class DataWarning(UserWarning):
    """Some values could not be used as they were, such as categories not seen in training."""


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Quote the first few items for a message, and count the rest."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
