"""The error hierarchy, and the advice for a missing extra."""

import pickle
from pathlib import Path

import pytest

import muntin
from muntin.utils import errors
from muntin.utils.errors import report_missing_extra


class RowError(muntin.InvalidLabelsError):
    """A subclass whose constructor does not take the message."""

    def __init__(self, path, row):
        super().__init__(f"{path}:{row}: invalid row", path=path, location=row)


ERRORS = [
    muntin.InvalidArgumentError("`fps` must be positive", parameter="fps"),
    muntin.UnusedOptionError("no effect", parameters=["smooth", "draw"]),
    muntin.UnknownNameError("preset", "tine", iter(["tiny", "coco"])),
    muntin.UnreadableImageError("a.png: truncated", path=Path("a.png")),
    muntin.IncompatibleStageError("no window", key="train.augment", location="a.yaml:3"),
    muntin.MissingPluginError("not installed", name="disc"),
    muntin.MissingExtraError("needs av", extra="video", module="av"),
    muntin.CheckFailedError("AP is too low", {"AP": 0.1}),
    RowError(Path("a.txt"), 7),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_error_survives_pickling(error):
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored), vars(restored)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_prefix_keeps_type_and_attributes(error):
    message = str(error)
    prefixed = error.with_prefix("b.yaml:1: ")
    assert (type(prefixed), str(prefixed), vars(prefixed)) == (type(error), f"b.yaml:1: {message}", vars(error))
    assert str(error) == message


def test_every_error_type_is_public():
    error_types = [value for value in vars(errors).values() if isinstance(value, type) and issubclass(value, Exception)]
    assert len(error_types) > 10
    for error_type in error_types:
        assert getattr(muntin, error_type.__name__) is error_type


def test_unknown_name_suggests_closest_name():
    error = muntin.UnknownNameError("preset", "tine", ["tiny", "coco"])
    assert "'tiny'?" in str(error)
    assert error.valid_names == ["coco", "tiny"]


@pytest.mark.parametrize(
    ("module", "extra"),
    [
        ("torch.nn", "train"),
        ("timm", "train"),
        ("cv2", "train"),
        ("huggingface_hub", "train"),
        ("starlette", "serve"),
        ("av", "video"),
        ("imagecodecs", "tiff"),
        ("h5py", "poses"),
        ("pillow_heif", "heic"),
        ("supervision", "supervision"),
    ],
)
def test_missing_module_names_smallest_extra(module, extra):
    with pytest.raises(muntin.MissingExtraError) as caught, report_missing_extra("This"):
        raise ModuleNotFoundError(name=module)
    assert (caught.value.extra, caught.value.module) == (extra, module.partition(".")[0])
    assert f"[{extra}]" in str(caught.value)


@pytest.mark.parametrize("module", ["numpy", "pytest", "no_such_module"])
def test_module_outside_user_extras_keeps_its_import_error(module):
    with pytest.raises(ModuleNotFoundError), report_missing_extra("This"):
        raise ModuleNotFoundError(name=module)


def test_missing_module_keeps_its_import_error_without_package_metadata(monkeypatch):
    monkeypatch.setattr("importlib.metadata.Distribution.discover", lambda **_: iter([]))
    with pytest.raises(ModuleNotFoundError) as caught, report_missing_extra("This"):
        raise ModuleNotFoundError(name="av")
    assert caught.value.name == "av"
