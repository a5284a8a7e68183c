"""URLs of network streams, which may contain credentials."""

import re
from pathlib import Path


class StreamUrl(Path):
    """A stream's URL, usable wherever results hold a file's path."""

    def __str__(self) -> str:
        """Restore the `//` after the scheme, which `Path` collapses, and any `/` that Windows replaces."""
        return re.sub(r"^(\w\w+):[/\\]", r"\1://", super().__str__()).replace("\\", "/")


def redact_credentials(text: str) -> str:
    """Remove the user name, the password and any parameters after the path from each URL in `text`."""
    text = re.sub(r"(?i)\b((?:rtsps?|rtmps?|https?|ftp)://?)\S*@", r"\1", text)
    return re.sub(r"(?i)\b((?:rtsps?|rtmps?|https?|ftp)://?[^\s?;&=#]*)[?;&=#]\S*", r"\1", text)
