"""Reading the JSON Lines log of a training."""

import json
from contextlib import suppress
from pathlib import Path

VALIDATION_AP_KEYS = ("val_AP", "val_AP50")
VALIDATION_POINT_ERROR_KEY = "val_point_error_px"
_REQUIRED_KEYS = {"step", "seconds", "loss"}


def read_training_log(file: Path) -> list[dict[str, float]]:
    """Return the records in `file`, or none if it does not exist.

    Lines that are not complete records are skipped: a killed process truncates one, and an editor may add blank ones.
    """
    if not file.exists():
        return []
    records = []
    for line in file.read_bytes().splitlines():
        with suppress(ValueError):
            record = json.loads(line)
            if isinstance(record, dict) and record.keys() >= _REQUIRED_KEYS:
                records.append(record)
    return records
