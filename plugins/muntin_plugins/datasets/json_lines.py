"""The reader of muntin's own JSON lines."""

import re
from pathlib import Path

from pydantic import ConfigDict, Field

from muntin.data import MIN_POINT_SCORE, Dataset, Labels, Reader, Sheet, Split, head, read_text
from muntin_plugins.datasets.discovery import find_label_files, has_label_files, infer_file_splits
from muntin_plugins.datasets.parsing import Record
from muntin_plugins.rotated import CORNERS, ROTATED_FIELDS

_SUFFIXES = {".jsonl"}
_FIRST_LINE = re.compile(r'\{"image": ".*"detections": \[')
_Vertex = tuple[float, float]


class _DetectionRecord(Record):
    """One object. Each landmark is x, y and a score."""

    model_config = ConfigDict(extra="allow")

    label: str = Field(min_length=1)
    score: float = 1
    box: tuple[float, float, float, float]
    landmarks: list[tuple[float, float, float]] = Field(default_factory=list)
    corners: tuple[_Vertex, _Vertex, _Vertex, _Vertex] | None = None


class _ImageRecord(Record):
    """One line, which describes an image or a frame."""

    image: str = Field(min_length=1)
    detections: list[_DetectionRecord]
    frame: int | None = None
    point_names: list[str] | None = None
    split: Split | None = None
    source: str | None = None
    """Only converted labels have this key. A line without it is a model's prediction."""


class JsonLinesReader(Reader):
    """The JSON lines of `muntin predict` or `muntin convert`, for still images."""

    rank = 11

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_label_files(path, _SUFFIXES, _is_detections_file)

    def read(self, path: Path) -> Dataset:
        labels = Labels(path)
        files = find_label_files(path, _SUFFIXES, _is_detections_file)
        for file, split in infer_file_splits(files, path, labels).items():
            _read_file(file, split, labels)
        return labels.dataset()


def _is_detections_file(file: Path) -> bool:
    return bool(_FIRST_LINE.match(head(file)))


def _read_file(file: Path, split: Split | None, labels: Labels) -> None:
    """Add the still images of `file` to `labels`. `split` overrides that of each line."""
    text = read_text(file)
    labels.look_for_mark(text, file)
    for line_number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        location = f"{file}:{line_number}"
        with labels.one_record(location):
            record = _ImageRecord.model_validate_json(line)
            if record.frame is None:
                _add_image(record, file, split, labels)
            else:
                labels.record_skipped("frames of videos and stacks", location)


def _add_image(record: _ImageRecord, file: Path, split: Split | None, labels: Labels) -> None:
    """Add the image of `record` to `labels`. A landmark with a score below `MIN_POINT_SCORE` is unlabelled."""
    labels.is_model_labelled |= record.source is None
    sheet = Sheet(file, [record.image], split=split or record.split)
    for detection in record.detections:
        point_names = record.point_names or [str(index) for index in range(len(detection.landmarks))]
        if point_names and not record.point_names:
            labels.add_note_once("The points have no names, so their numbers are used.")
        labels.points |= dict.fromkeys(point_names)
        named_landmarks = zip(point_names, detection.landmarks, strict=True)
        points = {name: (x, y) for name, (x, y, score) in named_landmarks if score >= MIN_POINT_SCORE}
        fields = None
        if detection.corners:
            labels.fields |= ROTATED_FIELDS
            fields = {CORNERS: detection.corners}
        for key in detection.model_extra or ():
            labels.add_note_once(f"{file}: the key `{key}` is not read.")
        sheet.add(detection.label, detection.box, points, fields=fields)
    labels.add(sheet)
