"""Building XML documents."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from muntin_plugins.writers.errors import IllegalXmlCharacterError

_ILLEGAL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_CONTEXT_LENGTH = 30


def add_children(parent: Element, /, **texts: object) -> Element:
    """Append a child to `parent` for each tag and text in `texts`, and return `parent`."""
    for tag, text in texts.items():
        ElementTree.SubElement(parent, tag).text = str(text)
    return parent


def serialise_xml(root: Element) -> str:
    """Indent `root` in place, and return it as text.

    Raises:
        IllegalXmlCharacterError: A text has a character that XML 1.0 forbids. ElementTree would write it, and no
            parser would accept the file.
    """
    ElementTree.indent(root)
    text = ElementTree.tostring(root, "unicode").replace("\r", "&#13;")  # A parser reads a bare CR as a line feed.
    match = _ILLEGAL_CHARACTER.search(text)
    if match:
        context = text[max(0, match.start() - _CONTEXT_LENGTH) : match.end() + _CONTEXT_LENGTH]
        raise IllegalXmlCharacterError(match[0], context)
    return text + "\n"
