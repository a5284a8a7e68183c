"""Folding frozen BatchNorm layers into their convolutions, which makes training faster."""

from copy import deepcopy
from itertools import pairwise

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_frozen_norms(body: nn.Module, frozen_layers: list[nn.Module]) -> nn.Module:
    """Return a copy of `body` with each BatchNorm in `frozen_layers` folded into the frozen convolution before it.

    All other parameters and buffers are shared with `body`.
    """
    from timm.layers.norm_act import BatchNormAct2d

    shared_tensors = {id(tensor): tensor for tensor in (*body.parameters(), *body.buffers())}
    folded_body = deepcopy(body, memo=shared_tensors)
    copies = list(folded_body.modules())
    frozen_copies = {copy for layer, copy in zip(body.modules(), copies, strict=True) if layer in frozen_layers}
    for block in copies:
        for (conv_name, conv), (norm_name, norm) in pairwise(list(block.named_children())):
            is_conv_and_norm = type(conv) is nn.Conv2d and type(norm) in (nn.BatchNorm2d, BatchNormAct2d)
            if is_conv_and_norm and {conv, norm} <= frozen_copies and conv.out_channels == norm.num_features:
                setattr(block, conv_name, fuse_conv_bn_eval(conv, norm))  # type: ignore[type-var, arg-type]
                setattr(block, norm_name, getattr(norm, "act", nn.Identity()))
    return folded_body
