"""Types of the public functions' arguments. Importing them loads no library."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

PathLike = str | os.PathLike[str]
PipelineSource = PathLike | Mapping[str, Any]
"""The name of a preset, a pipeline file, or its contents."""
Overrides = Mapping[str, Any] | Iterable[str]
"""Values by dotted key, or KEY=VALUE strings whose values are YAML."""
CropRegion = tuple[int, int, int, int]
"""x1, y1, x2, y2."""
