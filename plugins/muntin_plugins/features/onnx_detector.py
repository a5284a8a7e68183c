from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from muntin import InvalidPipelineError
from muntin.data import log_message
from muntin.model import Features, Level
from muntin_plugins.features.checks import check_input_is_image
from muntin_plugins.features.downloads import compute_sha256, download_file
from muntin_plugins.features.errors import UnsupportedGraphError, WeightsFileError
from muntin_plugins.features.onnx_layers import OnnxGraph
from muntin_plugins.features.onnx_parity import ReferenceGraph
from muntin_plugins.output_layers import OutputLayer

RELEASE_URL = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
SHA256_BY_NAME = {
    "yolox_nano": "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
    "yolox_tiny": "427cc366d34e27ff7a03e2899b5e3671425c262ea2291f88bb942bc1cc70b0f7",
    "yolox_s": "c5c2d13e59ae883e6af3b45daea64af4833a4951c92d116ec270d9ddbe998063",
}
_PROBE_SIDE = 128


@dataclass(frozen=True)
class DetectorLevel(Level):
    """A feature map of an imported detector, with the layers that the detector applied to it."""

    output_layers: tuple[OutputLayer, ...] = field(default=(), compare=False, repr=False)
    """The detector's own 1x1 output layers, in the order of its outputs."""


class OnnxDetector(Features):
    """The backbone, neck and hidden head layers of a pretrained convolutional detector, from its ONNX file.

    Args:
        weights: The detector's .onnx file. The run keeps a copy.
        name: Without `weights`, the one of Megvii's COCO-pretrained YOLOX models to download.
        bgr: Whether the file takes its channels as blue, green, red.
        white: The value of a white pixel in the file's input.
        freeze: Freeze the backbone up to this stride, which saves most of its time.
        freeze_depthwise: Freeze the depthwise filters too. They are few, but their gradients are slow.
    """

    pretrained = True
    pretrained_detector = True

    def __init__(
        self,
        levels: list[Level],
        *,
        weights: Path | None = None,
        name: Literal["yolox_nano", "yolox_tiny", "yolox_s"] | None = None,
        bgr: bool = True,
        white: PositiveFloat = 255.0,
        freeze: NonNegativeInt = 16,
        freeze_depthwise: bool = True,
    ) -> None:
        super().__init__()
        check_input_is_image(levels)
        if weights:
            path = weights
        elif name:
            path = _download_detector(name)
        else:
            raise InvalidPipelineError("give a detector's ONNX file as `weights`, or the `name` of one to download.")
        self.files = {"weights": path}
        self._white_value = white
        self._is_bgr = bgr
        try:
            self._graph = OnnxGraph(path)
            self.layers = nn.ModuleList(layer.module for layer in self._graph.layers)
            with torch.no_grad():
                probe_maps = self._run_layers(torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE))
        except WeightsFileError as error:
            raise _locate_error(error, path) from error
        except (RuntimeError, LookupError, TypeError, ValueError) as error:
            message = f"{path}: its layers do not run on a colour image of any size: {error}"
            raise UnsupportedGraphError(message, path=path) from error
        self._sha256 = compute_sha256(path)

        stride_by_name = {map_name: _PROBE_SIDE // values.shape[-1] for map_name, values in probe_maps.items()}
        self._output_names_by_stride = self._group_output_names(stride_by_name)
        self.levels = []
        for stride, map_names in self._output_names_by_stride.items():
            channels_by_name = {map_name: probe_maps[map_name].shape[1] for map_name in map_names}
            self.levels.append(self._create_level(channels_by_name, stride))
        self._freeze_layers(stride_by_name, freeze, freeze_depthwise)
        if bgr:
            self._reverse_input_channels()

    @torch.no_grad()
    def load_pretrained(self) -> None:
        """Check each layer's output against onnxruntime. The constructor has already read the weights."""
        path = self.files["weights"]
        try:
            reference = ReferenceGraph(path, self._graph.input_name)
            images = self._white_value * torch.rand(reference.input_shape, generator=torch.Generator().manual_seed(0))
            maps = self._run_layers(images.flip(1) if self._is_bgr else images)
            outputs = {layer.output_name: maps[layer.output_name].numpy() for layer in self._graph.layers}
            for layer in self._graph.output_layers:
                outputs[layer.output_name] = layer.module(maps[layer.input_names[0]]).numpy()
            reference.check_outputs(images.numpy(), outputs)
        except WeightsFileError as error:
            raise _locate_error(error, path) from error
        except RuntimeError as error:
            message = f"{path}: its layers do not run on its own input shape: {error}"
            raise UnsupportedGraphError(message, path=path) from error

    def origin(self) -> tuple[str, str]:
        """Return the URL and the licence of the file if it is one of Megvii's, and else its digest."""
        for name, sha256 in SHA256_BY_NAME.items():
            if sha256 == self._sha256:
                return f"{RELEASE_URL}/{name}.onnx", "Apache-2.0"
        return f"a local ONNX file with the SHA-256 digest {self._sha256}", "unknown"

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Run the hidden layers on the images in `maps`, and concatenate the output layers' inputs on each stride."""
        map_by_name = self._run_layers(maps[0] * self._white_value)
        outputs = []
        for names in self._output_names_by_stride.values():
            outputs.append(torch.cat([map_by_name[name] for name in names], 1))
        return outputs

    def _run_layers(self, images: Tensor) -> dict[str, Tensor]:
        """Run the hidden layers on [B, 3, H, W] `images`, and return every map by its name in the ONNX graph."""
        map_by_name = {self._graph.input_name: images}
        for module, layer in zip(self.layers, self._graph.layers, strict=True):
            inputs = [map_by_name[name] for name in layer.input_names]
            map_by_name[layer.output_name] = module(*inputs)
        return map_by_name

    def _group_output_names(self, stride_by_name: dict[str, int]) -> dict[int, list[str]]:
        """Group the names of the maps that the detector's output layers read by their stride, finest first."""
        names = dict.fromkeys(layer.input_names[0] for layer in self._graph.output_layers)
        names_by_stride: dict[int, list[str]] = {}
        for name in sorted(names, key=stride_by_name.__getitem__):
            names_by_stride.setdefault(stride_by_name[name], []).append(name)
        return names_by_stride

    def _create_level(self, channels_by_name: dict[str, int], stride: int) -> Level:
        """Describe the concatenation of the maps in `channels_by_name`, which have this `stride`.

        Each output layer read one of those maps, so its weights are padded with zeros for the others.
        """
        output_layers = []
        for conv, (input_name,), _ in self._graph.output_layers:
            if input_name not in channels_by_name or not isinstance(conv, nn.Conv2d):
                continue
            if conv.kernel_size != (1, 1) or conv.bias is None:
                continue
            weight = conv.weight.detach().flatten(1)
            weight_blocks = [
                weight if name == input_name else torch.zeros(len(weight), channels)
                for name, channels in channels_by_name.items()
            ]
            output_layers.append(OutputLayer(torch.cat(weight_blocks, 1), conv.bias.detach()))
        return DetectorLevel(sum(channels_by_name.values()), stride, stride / 2, output_layers=tuple(output_layers))

    def _freeze_layers(self, stride_by_name: dict[str, int], max_frozen_stride: int, includes_depthwise: bool) -> None:
        """Freeze the backbone up to `max_frozen_stride` and, if `includes_depthwise`, all grouped convolutions."""
        is_frozen_prefix = True
        for module, input_names, output_name in self._graph.layers:
            # The backbone ends at the first layer that upsamples.
            is_frozen_prefix &= stride_by_name[input_names[0]] <= stride_by_name[output_name] <= max_frozen_stride
            if isinstance(module, nn.Conv2d):
                is_frozen = is_frozen_prefix or (includes_depthwise and module.groups > 1)
                module.requires_grad_(not is_frozen)

    def _reverse_input_channels(self) -> None:
        """Reverse the input channels of each convolution that reads the image, so that it takes RGB and not BGR."""
        for module, input_names, _ in self._graph.layers:
            if isinstance(module, nn.Conv2d) and input_names == [self._graph.input_name]:
                module.weight.data = module.weight.data.flip(1)


def _locate_error(error: WeightsFileError, path: Path) -> WeightsFileError:
    """Return a copy of `error` that names the file at `path`."""
    located_error = error.with_prefix(f"{path}: ")
    located_error.path = path
    return located_error


def _download_detector(name: str) -> Path:
    """Return the path of the YOLOX model `name` in torch's cache, after downloading it if it is missing or damaged."""
    path = Path(torch.hub.get_dir(), "checkpoints", f"muntin-{name}.onnx")
    if path.is_file() and compute_sha256(path) == SHA256_BY_NAME[name]:
        return path
    url = f"{RELEASE_URL}/{name}.onnx"
    log_message(f"Downloading {url} (Apache-2.0).")
    download_file(url, path, SHA256_BY_NAME[name], advice="To train offline, pass --set model.features.0.weights=FILE.")
    return path
