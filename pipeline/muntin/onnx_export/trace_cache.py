"""A cache of traced graphs on disk, without their weights, because tracing takes most of an export's time.

The key holds all that determines a graph: the operations that its function performs on the example, and the code of
every layer. Verification does not rely on that, and compares each exported file with PyTorch in full.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from hashlib import sha256
from pathlib import Path
from typing import Any

import onnx
import onnxscript
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from muntin.io.errors import FileWriteError
from muntin.io.files import write_atomically

_DIGEST_BYTES = 32


class TraceCacheEntry:
    """The cache file for the graph of `module(inputs)`. Creating the entry runs that call once.

    Args:
        extra_key: Anything else that determines the graph. Its `repr` is hashed.

    Attributes:
        uses_weights: Whether the call reads a parameter or a buffer. If not, the key leaves out the weights' names and
            shapes, so that different networks share the entry.
    """

    def __init__(self, module: nn.Module, inputs: list[Tensor], extra_key: object) -> None:
        self._weights: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
        self._weights |= dict(module.named_buffers(remove_duplicate=False))
        with _OperationRecorder(self._weights, inputs) as recorder:
            outputs = module(inputs)
        # An output may be an unmodified weight, which no operation reads.
        output_ids = tree_map_only(Tensor, recorder.identify_tensor, outputs)
        self.uses_weights = recorder.uses_weights
        key = [extra_key, recorder.operations, output_ids, _list_code_versions(module), onnxscript.__version__]
        key.append([(tensor.shape, tensor.dtype) for tensor in inputs])
        if self.uses_weights:
            key.append([(name, weight.shape, weight.dtype) for name, weight in self._weights.items()])
        digest = sha256(repr(key).encode()).hexdigest()
        self._path = Path(torch.hub.get_dir()).with_name("muntin") / f"{digest[:32]}.graph"

    def read_model(self) -> onnx.ModelProto | None:
        """Return the cached model with the module's current weights, or None if the file is missing or corrupt."""
        try:
            stored = self._path.read_bytes()
        except OSError:
            return None
        content = stored[_DIGEST_BYTES:]
        if sha256(content).digest() != stored[:_DIGEST_BYTES]:
            return None
        model = onnx.load_from_string(content)
        for initializer in model.graph.initializer:
            if initializer.name in self._weights:
                initializer.raw_data = self._weights[initializer.name].numpy(force=True).tobytes()
        return model

    def write_model(self, model: onnx.ModelProto) -> None:
        """Store `model` without the values of the module's weights. A failed write is ignored."""
        stripped_model = deepcopy(model)
        for initializer in stripped_model.graph.initializer:
            if initializer.name in self._weights:
                initializer.ClearField("raw_data")
        content = stripped_model.SerializeToString()
        with suppress(FileWriteError):  # The home directory may be read-only.
            write_atomically(self._path, sha256(content).digest() + content)


class _OperationRecorder(TorchDispatchMode):
    """A context that records each tensor operation with its arguments, independently of the weights' values."""

    def __init__(self, weights: dict[str, Tensor], inputs: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations: list[object] = []
        self.uses_weights = False
        self._weight_names = {weight: name for name, weight in weights.items()}
        self._tensor_ids: dict[Tensor, object] = {tensor: index for index, tensor in enumerate(inputs)}

    def __torch_dispatch__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        self.operations.append((str(function), tree_map_only(Tensor, self.identify_tensor, (args, kwargs))))
        results = function(*args, **kwargs or {})
        for index, result in enumerate(tree_leaves(results)):
            if isinstance(result, Tensor):
                self._tensor_ids[result] = len(self.operations), index
        return results

    def identify_tensor(self, tensor: Tensor) -> object:
        """Return the name of a weight, the index of an input, the origin of a result, or the values of a constant."""
        if tensor in self._weight_names:
            self.uses_weights = True
            return self._weight_names[tensor]
        if tensor in self._tensor_ids:
            return self._tensor_ids[tensor]
        return tensor.dtype, tensor.tolist()


def _list_code_versions(module: nn.Module) -> list[str]:
    """Identify each package that defines a layer of `module`: by version if it is installed, else by source digests.

    Code without a package file, as in a notebook, is identified by the names of its classes.
    """
    class_names_by_package = defaultdict(set)
    for layer in module.modules():
        for base in type(layer).__mro__:
            class_names_by_package[base.__module__.partition(".")[0]].add(f"{base.__module__}.{base.__qualname__}")
    versions = set()
    for name in class_names_by_package.keys() - sys.stdlib_module_names:
        package = sys.modules.get(name)
        location = getattr(package, "__file__", None)
        if not location:
            versions.update(class_names_by_package[name])
            continue
        file = Path(location)
        version = getattr(package, "__version__", None)
        if version and file.parent.parent.name == "site-packages":
            versions.add(f"{file.parent.name} {version}")
        else:
            sources = file.parent.rglob("*.py") if hasattr(package, "__path__") else [file]
            versions.update(sha256(source.read_bytes()).hexdigest() for source in sources if source.is_file())
    return sorted(versions)
