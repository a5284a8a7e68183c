"""Formatting of names, lists and fractions for messages."""

from collections.abc import Sequence

_MAX_LISTED_NAMES = 5


def format_name_list(names: Sequence[str]) -> str:
    """Join the first five `names` with commas, and append the count of the remaining ones."""
    text = ", ".join(names[:_MAX_LISTED_NAMES])
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def format_percentage(fraction: float) -> str:
    """Format `fraction` as a percentage. Values below 1.0 never round up to 100%."""
    if 0.99 < fraction < 1:
        return f"{min(fraction, 0.999):.1%}"
    return f"{fraction:.0%}"


def collapse_whitespace(name: str) -> str:
    """Strip `name`, and replace each run of whitespace in it, including line breaks, with one space."""
    return " ".join(name.split())
