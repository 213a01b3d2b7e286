"""Folds BatchNorm layers into the convolutions that precede them, which speeds up inference."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from models.core.towers import ImageTower

MAX_RELATIVE_ERROR = 1e-3


@torch.no_grad()
def fold_batch_norms(tower: ImageTower) -> ImageTower:
    """Return a copy of `tower` in which each BatchNorm that follows a convolution is merged into it.

    The copy is left unfolded if folding changes the output. That happens where a convolution also feeds another
    layer, as in pre-activation networks.
    """
    folded_tower = copy.deepcopy(tower).cpu()  # On a GPU, TF32 rounding would exceed MAX_RELATIVE_ERROR.
    images = folded_tower.create_verification_input()
    expected = folded_tower(images)
    for convolution, norm_name in _find_convolution_norm_pairs(folded_tower, images):
        norm: Any = folded_tower.get_submodule(norm_name)
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight, convolution.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        # timm's norm layers contain their activation.
        folded_tower.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))
    error = (folded_tower(images) - expected).norm()
    return folded_tower if error <= MAX_RELATIVE_ERROR * expected.norm() else copy.deepcopy(tower)


def _find_convolution_norm_pairs(tower: ImageTower, images: Tensor) -> list[tuple[nn.Conv2d, str]]:
    """Return each convolution whose output goes directly into a BatchNorm, with the name of that BatchNorm.

    Forward hooks observe one pass over `images`, because symbolic tracing fails on some backbones.
    """
    module_names = {module: name for name, module in tower.named_modules()}
    last_convolution: nn.Conv2d | None = None
    last_output: Tensor | None = None
    pairs = []

    def record_call(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        nonlocal last_convolution, last_output
        if isinstance(module, nn.Conv2d):
            last_convolution = module
            last_output = output
        elif last_convolution is not None and inputs[0] is last_output:
            pairs.append((last_convolution, module_names[module]))

    observed_modules = [module for module in module_names if isinstance(module, nn.Conv2d | nn.BatchNorm2d)]
    hooks = [module.register_forward_hook(record_call) for module in observed_modules]
    tower(images)
    for hook in hooks:
        hook.remove()
    return pairs
