"""Selection of a font that has the glyphs of a caption."""

import unicodedata
from contextlib import suppress
from functools import cache

from PIL import ImageFont

from muntin.utils.console import log_message
from muntin.utils.formatting import collapse_whitespace

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow's default font has little more than ASCII. Pillow searches the system's font directories for these.
_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc"),  # Linux
    "Arial Unicode.ttf",  # macOS
    *("arial.ttf", "msyh.ttc", "malgun.ttf"),  # Windows
)
_DEFAULT_FONT = "default"
_UNASSIGNED_CHARACTER = "\U0010ffff"
_PROBE_FONT_SIZE = 16


def get_renderable_name(name: str, number: int) -> str:
    """Return `name` on one line, or `number` in brackets if no installed font can render it."""
    line = collapse_whitespace(name)
    if _find_font_name(_collect_non_ascii_characters(line)):
        return line
    return _create_placeholder(name, number)


def load_font(caption: str, size: int) -> Font:
    """Load a font of `size` pixels that can render `caption`, whose names must come from `get_renderable_name`."""
    return _load_named_font(_find_font_name(_collect_non_ascii_characters(caption)), size)


def _collect_non_ascii_characters(text: str) -> frozenset[str]:
    """Return the characters of `text` that are not printable ASCII."""
    return frozenset(character for character in text if not " " <= character <= "~")


@cache
def _create_placeholder(name: str, number: int) -> str:
    """Return `number` in brackets, and log once that it stands for `name`."""
    log_message(f"In the drawings, [{number}] stands for {name!r}, because no font was found for its letters.")
    return f"[{number}]"


@cache
def _find_font_name(characters: frozenset[str]) -> str | None:
    """Return the name of the first installed font that can render all `characters`, or None."""
    for font_name in (_DEFAULT_FONT, *_SYSTEM_FONTS):
        with suppress(OSError):  # The font is not installed.
            if all(_has_glyph(_load_named_font(font_name, _PROBE_FONT_SIZE), character) for character in characters):
                return font_name
    return None


@cache
def _load_named_font(font_name: str, size: int) -> Font:
    if font_name == _DEFAULT_FONT:
        return ImageFont.load_default(size)
    return ImageFont.truetype(font_name, size)


def _has_glyph(font: Font, character: str) -> bool:
    """Return whether `font` renders `character` correctly."""
    is_right_to_left = unicodedata.bidirectional(character) in ("R", "AL")
    if is_right_to_left and getattr(font, "layout_engine", 0) != ImageFont.Layout.RAQM:
        return False  # Without Raqm, the text would be reversed.
    # A font renders the same fallback glyph for every character that it lacks.
    return bytes(font.getmask(character)) != bytes(font.getmask(_UNASSIGNED_CHARACTER))
