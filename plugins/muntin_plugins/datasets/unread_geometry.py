"""Reporting the geometry that a reader finds and cannot interpret."""

import re
from collections.abc import Iterable
from functools import lru_cache

from muntin.data import Labels

_GEOMETRY_WORD = re.compile(
    r"(ang|angle|theta|rot|rotation|rotated|orientation|oriented|heading|yaw|direction|corner|poly|polygon|quad"
    r"|vertice|obb|rb?box|robndbox|keypoint|kpt|landmark|point|segm|segmentation|contour|ellipse|radius|x|y)s?"
)
_NONZERO_DIGIT = re.compile(r"[1-9]")


@lru_cache(maxsize=1024)
def is_geometry_name(name: str) -> bool:
    """Return whether a word of the key or column `name`, in snake or camel case, is a geometry term such as `angle`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    return any(_GEOMETRY_WORD.fullmatch(word.lower()) for word in words)


def report_unread_geometry(unread_items: Iterable[tuple[str, object]], location: object, labels: Labels) -> None:
    """Report to `labels` each (name, value) pair of `unread_items` that has a geometry name and a nonzero number."""
    for name, value in unread_items:
        if is_geometry_name(name) and _NONZERO_DIGIT.search(str(value)):
            labels.record_skipped(f"unsupported geometry values in `{name}`", location)
