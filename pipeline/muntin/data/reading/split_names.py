"""Inferring splits from the names of files and directories."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from muntin.data.image_record import DEEPLABCUT_VIDEOS_DIRECTORY
from muntin.data.samples import Split

PathParts = tuple[str, ...]
"""The names along a path."""

_SPLITS_BY_WORD: dict[str, Split] = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "minival", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "testdev"], "test"),
}
# Words for the kind of content of a file or directory, as opposed to its topic.
_CONTENT_WORDS = (
    "(?:(?:image|img|label|annotation|anno|frame|instance|keypoint|caption|boxe|file)s?"
    "|person|stuff|panoptic|info|data|set|split|list|obj|coco|voc|yolo|json|xml)*"
)
_PLAIN_SPLIT_NAME = re.compile(f"{_CONTENT_WORDS}({'|'.join(_SPLITS_BY_WORD)}){_CONTENT_WORDS}")
_MAX_DIGIT_COUNT = 4  # A year or a part's number. More digits are a date, as in the name of a video.
_EXPERIMENT_SESSION_NAME = re.compile(r"(?i)(?=.*training).*(?<!\d)\d{1,3}(?!\d)")  # Such as `m1_training`.


def split_of(names: Iterable[str]) -> Split | None:
    """Return the split of the first of `names` that has no topic, such as `valid` or `instances_train2017`."""
    return next(filter(None, map(_parse_plain_split, names)), None)


def find_mentioned_split(name: str) -> Split | None:
    """Return the only split that a word of `name` means, as in `test_tubes`. That alone does not make it a split."""
    plain_split = _parse_plain_split(name)
    if plain_split:
        return plain_split
    splits = {_SPLITS_BY_WORD[word] for word in _split_words(name) if word in _SPLITS_BY_WORD}
    return splits.pop() if len(splits) == 1 else None


def infer_splits(paths: Collection[PathParts], notes: list[str]) -> dict[PathParts, Split | None]:
    """Return the split of each of `paths`: that of its outermost name that is one.

    A name is judged with its siblings: `pets_test` is a split beside `pets_train`. The first name that mentions
    validation or testing, but is not taken for a split, is reported in `notes`.
    """
    names_by_parent: dict[PathParts, set[str]] = defaultdict(set)
    for path in paths:
        for depth, name in enumerate(path):
            names_by_parent[path[:depth]].add(name)
            if name == DEEPLABCUT_VIDEOS_DIRECTORY:  # The names below it are those of videos.
                break
    splits_by_prefix = {}
    for parent, names in names_by_parent.items():
        for name, split in _infer_sibling_splits(names).items():
            splits_by_prefix[*parent, name] = split

    splits: dict[PathParts, Split | None] = {}
    for path in paths:
        prefixes = (path[:length] for length in range(1, len(path) + 1))
        splits[path] = next((splits_by_prefix[prefix] for prefix in prefixes if prefix in splits_by_prefix), None)

    unassigned_names = (name for path in paths if not splits[path] for name in path)
    ambiguous_name = next((name for name in unassigned_names if find_mentioned_split(name) in ("val", "test")), None)
    if ambiguous_name:
        notes.append(
            f"'{ambiguous_name}' is not taken for a split. If it is one, give it with --val, or to `muntin eval`."
        )
    return splits


def _infer_sibling_splits(names: set[str]) -> dict[str, Split]:
    """Return the split of each of `names`, the entries of one directory, that is taken for one."""
    mentioned_splits = {name: split for name in names if (split := find_mentioned_split(name))}
    training_topics = set()
    evaluation_topics = set()
    for name, split in mentioned_splits.items():
        if split != "train":
            evaluation_topics.add(_extract_topic(name))
        elif not _EXPERIMENT_SESSION_NAME.match(name):
            training_topics.add(_extract_topic(name))
    paired_topics = training_topics & evaluation_topics
    has_plain_train = any(_parse_plain_split(name) == "train" for name in mentioned_splits)

    splits = {}
    for name, split in mentioned_splits.items():
        ends_in_split = _split_words(name)[-1] in _SPLITS_BY_WORD
        if _parse_plain_split(name) or _extract_topic(name) in paired_topics or (has_plain_train and ends_in_split):
            splits[name] = split
    return splits


def _extract_topic(name: str) -> tuple[str, ...]:
    """Return the words of `name` that mean no split."""
    return tuple(word for word in _split_words(name) if word not in _SPLITS_BY_WORD)


@lru_cache(maxsize=1024)
def _parse_plain_split(name: str) -> Split | None:
    """Return the split if `name` has only a split's word, words for its kind of content and a few digits."""
    match = _PLAIN_SPLIT_NAME.fullmatch("".join(_split_words(name)))
    digit_count = sum(map(str.isdigit, name))
    return _SPLITS_BY_WORD[match[1]] if match and digit_count <= _MAX_DIGIT_COUNT else None


@lru_cache(maxsize=1024)
def _split_words(name: str) -> tuple[str, ...]:
    """Return the words of `name` in lower case. Digits, punctuation and camel case separate them."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return tuple(re.findall(r"[^\W\d_]+", spaced_name.lower()))
