"""Weights and training state in one safetensors file, which holds no code."""

from pathlib import Path
from typing import NamedTuple, Self

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from muntin.io.files import write_atomically
from muntin.runs.errors import DamagedRunError, NotARunError
from muntin.runs.migrations import CHECKPOINT_FORMAT, migrate_checkpoint
from muntin.structures.task import Task
from muntin.utils.errors import InvalidRunError

_IMAGE_HISTORY_KEY = "trained_on"


class Checkpoint(NamedTuple):
    """The contents of a run's checkpoint file."""

    task: Task
    weights: dict[str, Tensor]
    """The state dict to predict with."""
    state: dict[str, Tensor]
    """What the trainer needs to resume. Empty once training has finished."""
    image_history: str | None = None
    """The serialised `ImageHistory` of these weights. The first release stored none."""

    def write(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        tensors = {}
        for prefix, tensors_by_name in (("weights", self.weights), ("state", self.state)):
            for name, tensor in tensors_by_name.items():
                # safetensors refuses tensors that share memory, as the weights of tied layers do.
                tensors[f"{prefix}/{name}"] = tensor.cpu().clone(memory_format=torch.contiguous_format)
        if self.image_history:  # It is stored as a tensor, because the header is limited to 100 MB.
            tensors[_IMAGE_HISTORY_KEY] = torch.frombuffer(bytearray(self.image_history.encode()), dtype=torch.uint8)
        metadata = {"format": str(CHECKPOINT_FORMAT), "task": self.task.model_dump_json()}
        write_atomically(path, safetensors.torch.save(tensors, metadata))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the checkpoint at `path`, and upgrade it to the current format."""
        if not path.is_file():
            raise NotARunError(f"{path.parent}: not a trained run: it has no {path.name}.", path=path.parent)
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata()
                if int(metadata["format"]) > CHECKPOINT_FORMAT:
                    raise InvalidRunError(
                        f"{path}: has format {metadata['format']}, and this muntin reads up to {CHECKPOINT_FORMAT}. "
                        "Upgrade muntin.",
                        path=path,
                    )
                # Without the copy, the file would stay memory-mapped.
                tensors = {key: file.get_tensor(key).clone() for key in file.offset_keys()}
            return cls._from_stored_tensors(tensors, metadata)
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
            raise DamagedRunError(f"{path}: is damaged, or not a muntin checkpoint.", path=path) from error

    @classmethod
    def _from_stored_tensors(cls, tensors: dict[str, Tensor], metadata: dict[str, str]) -> Self:
        """Build a checkpoint from the flat `tensors` and the header `metadata` of a file of any supported format."""
        task = Task.model_validate_json(metadata["task"])
        image_history = metadata.get(_IMAGE_HISTORY_KEY)
        if _IMAGE_HISTORY_KEY in tensors:
            image_history = tensors.pop(_IMAGE_HISTORY_KEY).numpy().tobytes().decode()
        tensors_by_prefix: dict[str, dict[str, Tensor]] = {"weights": {}, "state": {}}
        for key, tensor in tensors.items():
            prefix, name = key.split("/", 1)
            tensors_by_prefix[prefix][name] = tensor
        state = tensors_by_prefix["state"]
        for key, value in migrate_checkpoint(metadata, set(state)).items():
            state[key] = torch.tensor(value, dtype=torch.float64)
        return cls(task, tensors_by_prefix["weights"], state, image_history)
