"""The errors of the built-in writers."""

from muntin import MuntinError


class UnsupportedLabelsError(MuntinError):
    """The output format cannot represent the labels at all."""


class IllegalXmlCharacterError(UnsupportedLabelsError):
    """A name contains a `character` that XML 1.0 forbids."""

    def __init__(self, character: str, context: str) -> None:
        super().__init__(f"XML cannot hold the character {character!r} in {context!r}. Rename it, or use coco.")
        self.character = character
