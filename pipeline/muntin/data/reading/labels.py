"""Collecting labels by name, as a reader parses them, into a `Dataset`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from muntin.data.errors import AmbiguousImageError, LabelFileError
from muntin.data.model_labels import LabelChecksums
from muntin.data.reading.image_paths import LabelledImageName, locate_images
from muntin.data.reading.label_files import attribute_errors_to, format_error_suffix
from muntin.data.reading.published_splits import resolve_splits
from muntin.data.reading.sheet_conversion import convert_sheet, infer_field_shapes
from muntin.data.reading.sheets import Sheet
from muntin.data.reading.unused_files import match_unsupported_images, report_unused_files
from muntin.data.samples import MODEL_LABEL_MARK, Dataset, LabelledImage, Split
from muntin.structures import LANDMARKS, FieldKind, Task, get_field_types
from muntin.structures.task import build_skeleton
from muntin.utils.errors import MuntinError

_MAX_POINT_COUNT = 10_000
_MAX_REPORTED_RECORDS = 1000
# The class names that tools and public datasets give to ignored regions, and to empty ones.
_IGNORE_CLASS_NAME = re.compile(r"_*(ignored?([ _-]regions?)?|dont[ _-]?care)_*", re.IGNORECASE)
_BACKGROUND_CLASS_NAMES = ("_background_", "__background__")


class Labels:
    """A builder of a `Dataset`: it numbers the classes and points, finds the images, and counts what is skipped.

    Args:
        source: The file or directory that the user named.
        required_fields: The reader's `wanted`, for its helper functions to consult.
    """

    def __init__(self, source: Path, required_fields: Collection[str] = ()) -> None:
        self._source = source
        self.required_fields = required_fields
        self.sheets: list[Sheet] = []
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.classes: dict[str, int | None] = {}
        """Declared classes in their order, with their ids in the labels. Undeclared ones follow, sorted by name."""
        self.points: dict[str, None] = {}
        """Declared points in their order. Undeclared ones follow in the order of their first use."""
        self.mirrored_points: tuple[int, ...] | None = None
        """For each point, the index of the one that it becomes in a mirror image."""
        self.skeleton: list[tuple[str, str]] = []
        """Pairs of points to connect, by name."""
        self.fields: dict[str, FieldKind] = {}
        """The kinds of further fields. Each object that is not ignored must have them all, except a geometry."""
        self.is_model_labelled = False
        """Set it if all labels are a model's predictions, although they have no mark."""
        self._checksums_by_file: dict[Path | None, LabelChecksums] = {}
        self._skipped_locations: dict[str, list[str]] = defaultdict(list)
        self._failed_stems: set[str] = set()
        self._has_searched_images = False

    def add(self, sheet: Sheet) -> Sheet:
        """Add `sheet`, the labels of one image, and return it."""
        self.sheets.append(sheet)
        return sheet

    def look_for_mark(self, text: str, file: Path | None = None) -> None:
        """Search `text` for muntin's mark of predictions, and for the checksums of `compute_label_checksum`.

        They apply to the sheets of `file`, or else to all.
        """
        if MODEL_LABEL_MARK in text.replace("_", " "):
            self._checksums_by_file[file] = LabelChecksums(text)

    def add_note_once(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def record_skipped(
        self, description: str, location: object, sheet: Sheet | None = None, class_name: str = ""
    ) -> None:
        """Count something that is not read. One problem reports the count and the first `location`.

        Args:
            description: A plural noun, such as "polylines".
            sheet: Give it if the shape may mark an object. Its image is then left out, so that the object is not
                taught as background.
            class_name: The shape's name. An image that has other objects is then left out only if that is a class.
        """
        self._skipped_locations[description].append(str(location))
        if sheet and class_name:
            sheet.skipped_names |= {class_name}
        elif sheet:
            sheet.is_incomplete = True

    @contextmanager
    def one_record(self, location: object, sheet: Sheet | None = None) -> Iterator[None]:
        """Guard the parsing of one row or shape: a `ValueError` is passed to `reject_record`, and is not raised."""
        try:
            yield
        except (ValueError, OverflowError) as error:
            self.reject_record(error, location, sheet)

    def reject_record(self, error: Exception, location: object, sheet: Sheet | None = None) -> None:
        """Report `error` as a problem of the record at `location`, and leave out the image of `sheet`.

        Call it directly in a loop that is too long to enter `one_record` in each iteration.
        """
        if len(self.problems) < _MAX_REPORTED_RECORDS:
            self.problems.append(f"{location}{format_error_suffix(error)} It is left out.")
        else:
            self.record_skipped("further records that cannot be read", location)
        if sheet:
            sheet.is_incomplete = True

    @contextmanager
    def one_image(self, file: Path) -> Iterator[None]:
        """Guard the parsing of a `file` that labels one image: an error becomes a problem, and removes its sheets."""
        sheet_count = len(self.sheets)
        try:
            with attribute_errors_to(file):
                yield
        except MuntinError as error:
            del self.sheets[sheet_count:]
            self._failed_stems.add(file.stem)
            self.problems.append(f"{error} Its image is left out.")

    def find_images(self) -> None:
        """Set each sheet's `path`. A reader that needs the images may call this after it has added its last sheet."""
        if self._has_searched_images:
            return
        self._has_searched_images = True
        pending_sheets = [sheet for sheet in self.sheets if sheet.path is None and sheet.needs_image_search]
        references = [LabelledImageName(sheet.file, sheet.names, sheet.within, sheet.split) for sheet in pending_sheets]
        ambiguities = {}
        for sheet, result in zip(pending_sheets, locate_images(references, self._source), strict=True):
            if isinstance(result, AmbiguousImageError):
                ambiguities[sheet] = result
            else:
                sheet.path = result
        if any(sheet.objects for sheet in ambiguities) and not any(sheet.path for sheet in self.sheets):
            raise next(iter(ambiguities.values()))
        self.problems += [f"{error} It is left out." for error in ambiguities.values()]
        self.sheets = [sheet for sheet in self.sheets if sheet.path or not (sheet.is_optional or sheet in ambiguities)]

        match_unsupported_images(self.sheets, self._source if self._source.is_dir() else self._source.parent)
        first_file_by_advice = {sheet.missing_image_advice: sheet.file for sheet in self.sheets[::-1] if not sheet.path}
        self.problems[:0] = [f"{file}: {advice}" for advice, file in first_file_by_advice.items() if advice]
        _check_single_label_file(self.sheets)

    def dataset(self, require_labels: bool = False) -> Dataset:
        """Build the dataset. With `require_labels`, an unlabelled image beside labelled ones is a problem."""
        self.find_images()
        used_names = self._extract_pseudo_classes()
        self.notes += resolve_splits(self.sheets, used_names)
        self._mark_incomplete_sheets(used_names)

        ordered_names = [*self.classes, *sorted(used_names, key=_get_natural_sort_key)]
        normalised_names = {name: unicodedata.normalize("NFC", name.strip()) for name in ordered_names}
        task = self._build_task(used_names, normalised_names)
        indices_by_class = {name: index for index, name in enumerate(task.classes)}
        class_indices = {name: indices_by_class[normalised_names[name]] for name in used_names}
        images, unusable_images = self._convert_sheets(class_indices, task)

        problems = self.problems + [
            f"{locations[0]}: {description} are left out: {len(locations)} in all."
            for description, locations in self._skipped_locations.items()
        ]
        notes = list(self.notes)
        if self._source.is_dir():
            file_problems, file_notes = report_unused_files(
                self._source, self.sheets, self._failed_stems, require_labels
            )
            problems += file_problems
            notes += file_notes
        return Dataset(images, task, problems, notes, unusable_images, tuple(normalised_names.values()))

    def _extract_pseudo_classes(self) -> set[str]:
        """Make objects named like `ignore` ignored regions, and drop `_background_`. Return the other class names."""
        names = {parsed_object.name for sheet in self.sheets for parsed_object in sheet.objects}
        ignore_names = set(filter(_IGNORE_CLASS_NAME.fullmatch, names))
        background_names = names.intersection(_BACKGROUND_CLASS_NAMES)
        self.notes += [f"'{name}' is no class: objects in its regions are ignored." for name in sorted(ignore_names)]
        self.notes += [f"'{name}' is no class: its regions are background." for name in sorted(background_names)]
        pseudo_classes = ignore_names | background_names
        if pseudo_classes:
            for sheet in self.sheets:
                sheet.ignored_regions = [parsed.box for parsed in sheet.objects if parsed.name in ignore_names]
                sheet.objects = [parsed for parsed in sheet.objects if parsed.name not in pseudo_classes]
        return names - pseudo_classes

    def _mark_incomplete_sheets(self, classes: set[str]) -> None:
        """Mark and count the sheets in which a skipped shape or record may be an object of one of `classes`."""
        for sheet in self.sheets:
            if sheet.skipped_names:
                has_no_object = all(parsed_object.ignored for parsed_object in sheet.objects)
                if has_no_object or not classes.isdisjoint(sheet.skipped_names):
                    sheet.is_incomplete = True
            if sheet.is_incomplete:
                fault = "a label that cannot be read" if sheet.objects else "no label that can be read"
                self.record_skipped(f"images with {fault}", sheet.image_path)

    def _build_task(self, used_names: set[str], normalised_names: dict[str, str]) -> Task:
        """Build the task of the classes `used_names`, with the spelling and the order of `normalised_names`."""
        used_classes = {normalised_names[name] for name in used_names}
        classes = tuple(dict.fromkeys(name for name in normalised_names.values() if name in used_classes))
        class_ids = {
            normalised_names[name]: class_id
            for name, class_id in self.classes.items()
            if class_id is not None and name in used_names
        }
        has_unique_ids = len(set(class_ids.values())) == len(classes)
        points = self._list_points()
        return Task(
            classes=classes,
            class_ids=class_ids if has_unique_ids else {},
            points=points,
            mirrored_points=self.mirrored_points if points else None,
            skeleton=build_skeleton(self.skeleton, points),
            fields={LANDMARKS: "points", **self.fields} if points else self.fields,
        )

    def _list_points(self) -> tuple[str, ...]:
        """Return the declared points and then the undeclared ones, or none if no object has a point."""
        used_points: dict[str, None] = {}
        for sheet in self.sheets:
            for parsed_object in sheet.objects:
                if parsed_object.points:
                    used_points |= dict.fromkeys(parsed_object.points)
        points = tuple(self.points | used_points) if used_points else ()
        if len(points) > _MAX_POINT_COUNT:
            raise LabelFileError(self._source, f"names {len(points):,} points, and the limit is {_MAX_POINT_COUNT:,}.")
        return points

    def _convert_sheets(
        self, class_indices: dict[str, int], task: Task
    ) -> tuple[list[LabelledImage], list[LabelledImage]]:
        """Return the images of the complete sheets, and those of the incomplete ones, which get no size."""
        field_shapes = infer_field_shapes(self.sheets, len(self.fields))
        for name in field_shapes:
            if name not in self.fields:
                raise LabelFileError(self._source, f"its reader gives `{name}`, but not its kind in `Labels.fields`.")
        field_types = get_field_types(self.fields)
        point_indices = {name: index for index, name in enumerate(task.points)}
        images = []
        unusable_images = []
        with np.errstate(over="ignore"):  # The checks report a number that is too large for float32.
            for sheet in self.sheets:
                image = convert_sheet(sheet, class_indices, point_indices, field_types, field_shapes)
                checksums = self._checksums_by_file.get(sheet.file) or self._checksums_by_file.get(None)
                if checksums or self.is_model_labelled:
                    image = replace(image, is_model_labelled=True, label_checksums=checksums)
                if sheet.is_incomplete:
                    unusable_images.append(replace(image, size=None))
                else:
                    images.append(image)
        return images, unusable_images


def _get_natural_sort_key(name: str) -> str:
    """Return a key that sorts a numeric `name` by value."""
    return name.zfill(20) if name.isdigit() else name


def _check_single_label_file(sheets: list[Sheet]) -> None:
    """Raise `AmbiguousImageError` if `sheets` from two label files have the same image and split."""
    first_files: dict[tuple[Path, Split], Path] = {}
    for sheet in sheets:
        if sheet.path is None:
            continue
        first_file = first_files.setdefault((sheet.path, sheet.split or "train"), sheet.file)
        if first_file != sheet.file:
            raise AmbiguousImageError(
                f"{sheet.path}: is labelled in both {first_file} and {sheet.file}. Name the one to read.",
                path=sheet.path,
            )
