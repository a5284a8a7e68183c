"""The backbone of the `nano` preset, which timm does not have."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The rules for defaults import this module, and must not load torch.
    from torch import nn

NANO = "muntin_nano"
NANO_WEIGHTS_PATH = Path(__file__).parents[1] / "weights" / "nano.safetensors"
NANO_ORIGIN = ("muntin_nano, distilled from timm's mobilenetv4_conv_small", "apache-2.0")
"""The source and the licence of those weights. The README beside them is their model card."""
# MobileNetV4-Conv-Small's blocks, in timm's notation. The fine maps take most of the time, so they are the narrowest.
# Every width is a multiple of 16, the block size of onnxruntime's AVX-512 kernels.
_STEM_CHANNELS = 16
_BLOCKS_BY_STAGE = [
    ["cn_r1_k3_s2_e1_c16", "cn_r1_k1_s1_e1_c16"],
    ["cn_r1_k3_s2_e1_c48", "cn_r1_k1_s1_e1_c32"],
    ["uir_r1_a5_k5_s2_e3_c48", "uir_r4_a0_k3_s1_e2_c48", "uir_r1_a3_k0_s1_e4_c48"],
    ["uir_r1_a3_k3_s2_e6_c96", "uir_r1_a5_k5_s1_e3_c96", "uir_r1_a0_k5_s1_e3_c96", "uir_r2_a0_k3_s1_e3_c96"],
]


def create_nano_backbone() -> nn.Module:
    """Create the backbone with random weights, with the interface of a timm model that has `features_only` set."""
    from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
    from timm.models._efficientnet_builder import decode_arch_def
    from timm.models.mobilenetv3 import MobileNetV3Features

    body = MobileNetV3Features(decode_arch_def(_BLOCKS_BY_STAGE), stem_size=_STEM_CHANNELS)
    vars(body)["pretrained_cfg"] = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
    return body
