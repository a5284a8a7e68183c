"""The training metrics, averaged over a few steps, as JSON lines and for logger plugins."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from muntin.evaluation.training_log import read_training_log
from muntin.io.files import write_atomically
from muntin.utils.errors import FileError

STEPS_PER_RECORD = 10


class MetricsLog:
    """Appends one JSON record to `path` every `STEPS_PER_RECORD` steps, and passes each to `on_record`."""

    def __init__(self, path: Path, on_record: Callable[[dict[str, float]], None]) -> None:
        self._path = path
        self._on_record = on_record
        self._pending_metrics: list[dict[str, float]] = []
        self.loss = math.nan
        """The mean loss of the latest record, or the loss of the first step until there is a record."""

    def truncate_after(self, step: int) -> None:
        """Rewrite the file with only its valid records up to and including `step`."""
        lines = [json.dumps(record) + "\n" for record in read_training_log(self._path) if record["step"] <= step]
        write_atomically(self._path, "".join(lines).encode())

    def add_step(
        self, step: int, seconds: float, metrics: dict[str, float], scores: dict[str, float], is_last: bool
    ) -> None:
        """Accumulate the metrics of one step, and write a record of their means if one is due.

        Args:
            step: The number of steps taken.
            seconds: The total time of those steps.
            metrics: The learning rate and the losses of this step.
            scores: The validation scores, which are empty after most steps.
            is_last: Whether training ends here, which forces a record.
        """
        self._pending_metrics.append(metrics)
        if math.isnan(self.loss):
            self.loss = metrics["loss"]
        if step % STEPS_PER_RECORD != 0 and not is_last:
            return
        means = {name: fmean(pending[name] for pending in self._pending_metrics) for name in metrics}
        record = {"step": step, "seconds": round(seconds, 3), **means, **scores}
        self._pending_metrics = []
        self.loss = means["loss"]
        try:
            with self._path.open("a") as file:
                print(json.dumps(record), file=file)
        except OSError as error:
            raise FileError(f"{self._path}: cannot be written: {error.strerror}.", path=self._path) from error
        self._on_record(record)
