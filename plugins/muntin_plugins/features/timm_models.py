"""Creating, truncating and loading timm's models. A model that gives feature maps is called a body."""

from difflib import get_close_matches
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from muntin import IncompatibleStageError
from muntin_plugins.features.downloads import describe_download_error
from muntin_plugins.features.errors import DownloadError, WeightsFileError, WeightsMismatchError
from muntin_plugins.features.nano import NANO, create_nano_backbone
from muntin_plugins.features.transformers import PlainTransformer
from muntin_plugins.pretrained import BACKBONE_PREFIX


class FixedInputSizeError(IncompatibleStageError):
    """A timm model takes only one input size."""


class FeatureInfo(NamedTuple):
    """The description of one feature map of a body."""

    channels: int
    stride: int
    module_name: str
    """The submodule whose output it is."""


def create_body(name: str) -> tuple[Any, list[FeatureInfo]]:
    """Create the timm model `name` with random weights, as a body that takes any input size, and describe its maps."""
    import timm  # The import takes seconds, which listing or validating stages must not.

    if name == NANO:
        nano_body = create_nano_backbone()
        return nano_body, _get_feature_infos(nano_body)
    if not timm.is_model(name):
        nearest_name = get_close_matches(name, timm.list_models(), n=1, cutoff=0)[0]
        raise IncompatibleStageError(f"timm has no model '{name}'. Did you mean '{nearest_name}'?")
    try:
        body: Any = timm.create_model(name, features_only=True)
    except (RuntimeError, AssertionError) as error:
        raise IncompatibleStageError(f"timm cannot give the feature maps of '{name}': {error}") from error
    infos = _get_feature_infos(body)
    if not body.pretrained_cfg.get("fixed_input_size"):
        return body, infos

    has_one_scale = len({info.stride for info in infos}) == 1
    model_class = type(getattr(body, "model", body))
    if not has_one_scale or "dynamic_img_size" not in signature(model_class).parameters:
        raise FixedInputSizeError(
            f"'{name}' takes only one input size. Transformers such as ViT, DINOv2 and PVT take any."
        )
    model = timm.create_model(name, num_classes=0, dynamic_img_size=True)
    transformer = PlainTransformer(model, patch_size=infos[0].stride)
    return transformer, [FeatureInfo(infos[0].channels, stride, "model") for stride in transformer.strides]


def remove_layers_after(body: nn.Module, module_name: str) -> None:
    """Replace every layer of `body` that comes after the submodule `module_name` with an identity."""
    parent = body
    for child_name in _resolve_module_name(body, module_name).split("."):
        sibling_names = [name for name, _ in parent.named_children()]
        for later_name in sibling_names[sibling_names.index(child_name) + 1 :]:
            parent.set_submodule(later_name, nn.Identity())
        parent = parent.get_submodule(child_name)


def remove_classifier_expansion(body: nn.Module, module_name: str) -> int | None:
    """Replace the submodule `module_name` of `body` with an identity, if it only widens its map for a classifier.

    Return the channels that are then left, or None if it does more than that.
    """
    full_name = _resolve_module_name(body, module_name)
    convs = [layer for layer in body.get_submodule(full_name).modules() if isinstance(layer, nn.Conv2d)]
    match convs:
        case [nn.Conv2d(kernel_size=(1, 1), stride=(1, 1)) as conv] if conv.out_channels > conv.in_channels:
            body.set_submodule(full_name, nn.Identity())
            return conv.in_channels
    return None


def list_layers_up_to(body: nn.Module, module_name: str) -> list[nn.Module]:
    """List the submodules of `body` in order, up to and including `module_name` and its own submodules."""
    layers = list(body.modules())
    last_block = body.get_submodule(_resolve_module_name(body, module_name))
    end = layers.index(last_block) + len(list(last_block.modules()))
    return layers[1:end]


def download_weights(name: str, repository: str) -> Path:
    """Download the weights of the model `name` from the Hugging Face `repository`, and return their cached path."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:
        raise DownloadError(
            f"The weights of {name} cannot be fetched from huggingface.co: {describe_download_error(error)}. "
            "To train offline, download its model.safetensors and pass --set model.features.0.weights=FILE."
        ) from error


def load_body_weights(body: nn.Module, name: str, path: Path) -> None:
    """Copy the weights of the model `name` into `body`, from timm's or a pretrained detector's file at `path`."""
    if path.suffix != ".safetensors" or not path.is_file():
        raise WeightsFileError(f"{path}: must be an existing .safetensors file. Other formats can run code.", path=path)
    try:
        stored_tensors = load_file(path)
    except SafetensorError as error:
        raise WeightsFileError(f"{path}: is damaged: {error}.", path=path) from error
    tensor_by_flat_key = {
        _flatten_name(key.removeprefix(f"{BACKBONE_PREFIX}body.")): tensor for key, tensor in stored_tensors.items()
    }
    for key, tensor in body.state_dict().items():
        stored_tensor = tensor_by_flat_key.get(_flatten_name(key.removeprefix("model.")))
        if stored_tensor is None or stored_tensor.shape != tensor.shape:
            raise WeightsMismatchError(f"{path}: does not hold the weights of {name}: `{key}` does not fit.", path=path)
        tensor.copy_(stored_tensor)


def _get_feature_infos(body: Any) -> list[FeatureInfo]:
    return [FeatureInfo(info["num_chs"], info["reduction"], info["module"]) for info in body.feature_info.get_dicts()]


def _resolve_module_name(body: nn.Module, module_name: str) -> str:
    """Return the name under which `body` has the submodule that timm's feature info calls `module_name`."""
    return next(str(name) for name, _ in body.named_modules() if _flatten_name(name) == _flatten_name(module_name))


def _flatten_name(name: str) -> str:
    """Replace the dots in a module or parameter `name`, as some of timm's wrappers do for nested stages."""
    return name.replace(".", "_")
