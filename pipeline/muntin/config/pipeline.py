"""The sections and keys of a pipeline file. Each stage defines its own settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from muntin.utils.errors import InvalidPipelineError, MuntinError

PIPELINE_FORMAT = 2
"""The current version of the file format."""

AUTO = "auto"
"""The value that asks for a default, as leaving the key out does."""

ConfigKey = tuple[str | int, ...]
"""The path to a value in a pipeline file, such as ("model", "heads", 0, "loss")."""
Fraction = Annotated[float, Field(ge=0, le=1)]

STAGE_SLOTS: dict[str, tuple[str, str]] = {
    "features": ("model", "features"),
    "anchors": ("model", "anchors"),
    "head": ("model", "heads"),
    "dataset": ("data", "format"),
    "augment": ("train", "augment"),
    "assigner": ("train", "assigner"),
    "optimiser": ("train", "optimiser"),
    "window": ("predict", "window"),
    "select": ("predict", "select"),
}
"""The key under which each kind of stage is set."""
STAGE_KINDS = (*STAGE_SLOTS, "writer", "geometry", "field_type")
LABEL_PATH_KEYS = [("data", "train"), ("data", "val")]


class StageConfig(BaseModel):
    """The name of a stage, and its settings."""

    model_config = ConfigDict(extra="allow")

    use: str
    _location: str = "pipeline"
    _is_default: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def is_default(self) -> bool:
        """Whether the user omitted this stage, so that a default that depends on the data may replace it."""
        return self._is_default

    def set_validated_settings(self, settings: dict[str, Any], location: str, is_default: bool) -> None:
        """Replace the settings with the validated `settings`. `location` is the file and line of the stage."""
        self.__pydantic_extra__ = settings
        self._location = location
        self._is_default = is_default

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Prefix the message of any `MuntinError` in the context with this stage's file, line and name."""
        try:
            yield
        except MuntinError as error:
            raise error.with_prefix(f"{self._location}: '{self.use}' cannot be used here: ") from error


class Section(BaseModel):
    """The base of the immutable parts of a pipeline. Their attribute docstrings go into the JSON Schema."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )


class ModelSection(Section):
    """The network. Changing it means training again."""

    features: list[StageConfig] = Field(min_length=1)
    """The backbone and neck: stages that turn an image into feature maps, in order."""
    anchors: StageConfig
    """The boxes that predictions are relative to."""
    heads: list[StageConfig] = Field(min_length=1)
    """What is predicted at each anchor. Exactly one head gives the score."""
    size: int | None = Field(default=None, ge=16, le=4096)
    """The long side, in pixels, of the network input: a whole image or a tile. By default from the data."""
    size_factor: float = Field(default=1, ge=0.25, le=4)
    """Multiplies the `size` that follows from the data. Larger inputs are slower, and show small objects better."""
    scale: float | None = Field(default=None, gt=0, le=16)
    """The factor by which images are resized for crops and tiles. By default it follows from the data."""


class DataSection(Section):
    """The labels. Paths are relative to the pipeline file."""

    train: Path | list[Path] | None = None
    """A label file or a directory, or a list of them, which are joined by name."""
    val: Path | None = None
    """Labels to validate on. By default a fraction of `train` is held out."""
    val_share: float = Field(default=0.1, ge=0, lt=1)
    """The fraction of images to hold out when there is no `val`."""
    format: StageConfig | None = None
    """The dataset stage that reads the labels. By default it is recognised from the file."""
    classes: list[str] | None = Field(default=None, min_length=1)
    """The classes to learn, in this order. Objects of other classes count as background."""
    bands: tuple[PositiveInt, ...] | None = Field(default=None, min_length=1, max_length=3)
    """The one to three bands to read from images that have more than three, numbered from 1."""
    flip_pairs: list[tuple[str, str]] | None = None
    """Names of points that swap in a mirror image; [] if none do. Without it, points are never mirrored."""
    skeleton: list[tuple[str, str]] | None = None
    """Names of points that are joined in drawings. By default the labels' own skeleton."""

    @property
    def train_paths(self) -> list[Path]:
        """`train` as a list, which is empty if it is unset."""
        return [self.train] if isinstance(self.train, Path) else self.train or []


class TrainSection(Section):
    """How the network learns."""

    minutes: PositiveFloat | None = None
    """A budget for the time that the training steps take."""
    steps: PositiveInt | None = None
    """A budget in steps, which makes a run repeatable."""
    patience: PositiveInt | None = None
    """Cool down and end early once the validation score has not improved this many times in a row."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The source of all randomness."""
    batch: PositiveInt | None = None
    """The batch size."""
    crop: int | None = Field(default=None, ge=0, le=4096)
    """Train on cached crops of this side, cut around objects and hard negatives. 0 trains on whole images."""
    lr: PositiveFloat = 4e-3
    """The peak learning rate."""
    pretrained_lr: NonNegativeFloat = 0.1
    """The learning rate of pretrained layers, as a fraction of `lr`."""
    weight_decay: NonNegativeFloat = 0.05
    """Decoupled weight decay, which is not applied to biases and normalisation layers."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where to train. By default on a GPU, if there is one."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The precision to train in. By default bfloat16 or else float16, if the device has instructions for it."""
    assigner: StageConfig | None = None
    """The stage that matches anchors to objects (label assignment)."""
    optimiser: StageConfig | None = None
    """The stage that gives the optimiser and the learning-rate schedule."""
    augment: list[StageConfig] | None = None
    """Data augmentation stages, in order."""

    @model_validator(mode="after")
    def _check_single_budget(self) -> Self:
        if self.minutes and self.steps:
            raise ValueError("give `minutes` or `steps`, not both")
        return self


class PredictSection(Section):
    """How an image becomes detections. It can change without training again."""

    window: StageConfig | None = None
    """How an image is resized and cut into network inputs."""
    select: StageConfig | None = None
    """Which predictions above the threshold become detections, such as by NMS."""
    mirror: bool = False
    """Average the predictions with those of the mirror image, if training flips images. It takes twice as long."""
    thresholds: dict[str, Fraction] | None = None
    """Your own score thresholds, by class. Other classes get that of the best F1 on the validation images."""
    precision: Annotated[float, Field(gt=0, le=1)] | None = None
    """Choose the thresholds for this precision instead."""
    recall: Annotated[float, Field(gt=0, le=1)] | None = None
    """Choose the thresholds for this recall instead."""
    min_score: Fraction | None = None
    """One threshold for every class, instead of `thresholds`."""
    max_detections: PositiveInt | None = None
    """The most detections in one image. By default it follows from the data."""

    @model_validator(mode="after")
    def _check_single_threshold_target(self) -> Self:
        if self.precision and self.recall:
            raise ValueError("give `precision` or `recall`, not both")
        return self


class Pipeline(Section):
    """A muntin pipeline."""

    format: int = Field(default=PIPELINE_FORMAT, ge=1, le=PIPELINE_FORMAT)
    """The version of the file format."""
    plugins: list[Path] = []
    """Local .py files that offer stages, relative to the pipeline file."""
    model: ModelSection
    data: DataSection = DataSection()
    train: TrainSection = TrainSection()
    predict: PredictSection = PredictSection()
    derived: dict[str, Any] = Field(default={}, exclude=True)
    """In a run's file, the settings that the user did not give, by dotted key. A new training derives them anew."""

    def iterate_stages(self) -> Iterator[tuple[str, ConfigKey, StageConfig]]:
        """Yield the kind, the key and the configuration of each stage, in the order of `STAGE_SLOTS`."""
        for kind, (section, name) in STAGE_SLOTS.items():
            slot = getattr(getattr(self, section), name)
            if isinstance(slot, StageConfig):
                yield kind, (section, name), slot
            else:
                for index, stage in enumerate(slot or []):
                    yield kind, (section, name, index), stage


def require_setting[Value](value: Value | None, key: str) -> Value:
    """Return `value`, the setting at the dotted `key`, or raise if neither the file nor a plugin's default set it."""
    if value is None:
        raise InvalidPipelineError(
            f"The pipeline has no `{key}`, and no plugin gives a default for it. Add the key.", key=key
        )
    return value
