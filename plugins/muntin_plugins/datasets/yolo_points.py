"""The names of YOLO's points, which `kpt_names` may give for each class."""

from muntin.data import Labels
from muntin_plugins.datasets.yolo_config import YoloConfig


class PointNames:
    """The names of each class's points, from `config`. Points with one name are the same point in every class."""

    def __init__(self, config: YoloConfig, labels: Labels) -> None:
        self._labels = labels
        self._flip_indices = config.flip_idx
        point_count = config.kpt_shape[0] if config.kpt_shape else 0
        numeric_names = [str(index) for index in range(point_count)]
        declared_names = config.kpt_names or {}
        if isinstance(declared_names, list):
            declared_names = {"": declared_names}

        self._names_by_class: dict[str, list[str]] = {}
        self._padding_names: set[str] = set()
        for class_key, names in declared_names.items():
            padding = numeric_names[len(names) :]  # A class may use only the first points.
            padded_names = names + padding
            if len(set(padded_names)) == len(padded_names) == point_count:
                self._names_by_class[class_key] = padded_names
                self._padding_names.update(padding)
            elif point_count:
                message = f"`kpt_names` has {names}, which are not {point_count} distinct names, so numbers are used."
                labels.problems.append(message)

        # A class that `kpt_names` omits gets the names that all others share, or else numbers.
        name_lists = list(self._names_by_class.values())
        is_shared = len(name_lists) == len(declared_names) and len({tuple(names) for names in name_lists}) == 1
        self._default_names = name_lists[0] if is_shared else numeric_names
        self._uses_default_names = not name_lists

    def get_names(self, class_index: int, class_name: str) -> list[str]:
        """Return the names of the points of a class, which `kpt_names` may key by `class_index` or by `class_name`."""
        names = self._names_by_class.get(str(class_index)) or self._names_by_class.get(class_name)
        if names:
            return names
        self._uses_default_names = True
        return self._default_names

    def declare_points(self) -> None:
        """Set the points of the labels and their mirror pairs. Call it after all rows are parsed."""
        name_lists = list(self._names_by_class.values())
        if self._uses_default_names:
            name_lists.append(self._default_names)
        unused_names = self._find_unused_padding()
        point_names = dict.fromkeys(name for names in name_lists for name in names if name not in unused_names)
        self._labels.points = point_names
        if not (self._flip_indices and point_names):
            return

        pairs: set[tuple[str, str]] = set()
        for names in name_lists:
            pairs.update((name, names[index]) for name, index in zip(names, self._flip_indices, strict=True))
        mirror_names = {name: mirror for name, mirror in pairs if unused_names.isdisjoint((name, mirror))}
        if all(name in unused_names or mirror_names.get(name) == mirror for name, mirror in pairs):
            indices = {name: index for index, name in enumerate(point_names)}
            self._labels.mirrored_points = tuple(indices[mirror_names[name]] for name in point_names)
        else:
            self._labels.problems.append("`flip_idx` pairs a point of `kpt_names` inconsistently, and is left out.")

    def _find_unused_padding(self) -> set[str]:
        """Return the numeric names that pad a short list in `kpt_names`, and that no object has labelled."""
        unused_names = set(self._padding_names)
        if unused_names:
            for sheet in self._labels.sheets:
                for parsed_object in sheet.objects:
                    unused_names.difference_update(parsed_object.points or ())
        return unused_names
