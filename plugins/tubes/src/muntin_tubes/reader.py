"""A reader that adds a vector field to each object."""

from pathlib import Path

from pydantic import BaseModel, FiniteFloat

from muntin.data import Dataset, Labels, Reader, Sheet, files_in, read_text, split_of

_POINT_NAMES = ("head", "tail")
_VISIBLE = 1

_Keypoint = tuple[FiniteFloat, FiniteFloat, int]
"""x, y and visibility."""


class _LabelFile(BaseModel):
    """The content of one image's JSON file."""

    bboxes: list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]]
    keypoints: list[tuple[_Keypoint, _Keypoint]]


class GlueTubes(Reader):
    """A JSON file for each image, with the `bboxes` of tubes and the `keypoints` of their heads and tails."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Return whether any of the first three JSON files in each directory under `path` is in this format."""
        return any(map(_is_tube_file, files_in(path, {".json"}, each=3)))

    def read(self, path: Path) -> Dataset:
        """Read every file of this format under `path`, with the split that its directories name."""
        labels = Labels(path)
        labels.points = dict.fromkeys(_POINT_NAMES)
        labels.fields = {"direction": "vector"}
        labels.mirrored_points = (0, 1)  # A mirrored head is still a head, which allows flips.
        for file in filter(_is_tube_file, files_in(path, {".json"})):
            with labels.one_image(file):
                content = _LabelFile.model_validate_json(read_text(file))
                directory_names = file.parts[len(path.parts) : -1]
                sheet = labels.add(Sheet(file, [file.stem], within=directory_names, split=split_of(directory_names)))
                for box, (head, tail) in zip(content.bboxes, content.keypoints, strict=True):
                    keypoints = zip(_POINT_NAMES, (head, tail), strict=True)
                    points = {name: (x, y) for name, (x, y, visibility) in keypoints if visibility == _VISIBLE}
                    direction = head[0] - tail[0], head[1] - tail[1]
                    # A tube with a hidden end has no direction to learn, and is not background either.
                    sheet.add("tube", box, points, ignored=len(points) < 2, fields={"direction": direction})
        return labels.dataset()


def _is_tube_file(path: Path) -> bool:
    """Return whether the start of the file at `path` has both keys of this format."""
    with path.open("rb") as file:
        prefix = file.read(4096)
    return b'"bboxes"' in prefix and b'"keypoints"' in prefix
