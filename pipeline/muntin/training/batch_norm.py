"""Recalibrating the deepest BatchNorm statistics on whole images, after training on random crops.

A crop is only a few cells wide in a backbone's last stage, so every cell there sees padding. In a whole image most
cells see none, and the statistics from the crops then make boxes too large.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from muntin.model import Network

_MIN_STRIDE = 32  # Layers on finer maps gain nothing, and would lose the statistics of the colour jitter.


@torch.no_grad()
def recalibrate_batch_norm(network: Network, batches: Iterable[Tensor]) -> None:
    """Recompute the running statistics of the trainable pretrained BatchNorm layers at stride 32 and above.

    Args:
        network: The network. It is left in evaluation mode, unless there are no `batches`.
        batches: Batches of images, each [B, 3, H, W], over which the statistics are averaged.
    """
    batches = list(batches)
    if not batches:
        return
    device = next(network.parameters()).device
    layers = _find_deep_batch_norms(network.eval(), device)
    if not layers:
        return
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.reset_running_stats()
        layer.train()
        layer.momentum = None  # This selects a cumulative average over the batches.
    for images in batches:
        network(images.to(device))
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.eval()
        layer.momentum = momentum


def _find_deep_batch_norms(network: Network, device: torch.device) -> list[nn.BatchNorm2d]:
    """Return the layers of `network` to recalibrate. Their strides are measured by a forward pass on `device`."""
    trainable_weights = {weight for weight in network.get_pretrained_parameters() if weight.requires_grad}
    layers = [
        layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d) and layer.weight in trainable_weights
    ]
    input_widths: dict[nn.Module, int] = {}

    def record_input_width(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        input_widths[layer] = inputs[0].shape[-1]

    hooks = [layer.register_forward_pre_hook(record_input_width) for layer in layers]
    image_side = 4 * _MIN_STRIDE
    network(torch.zeros(1, 3, image_side, image_side, device=device))
    for hook in hooks:
        hook.remove()
    return [layer for layer in layers if layer in input_widths and image_side // input_widths[layer] >= _MIN_STRIDE]
