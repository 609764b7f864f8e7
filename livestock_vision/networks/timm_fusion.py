"""Folding the batch norms of timm's models into their convolutions."""

from itertools import pairwise

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

# In the classes of these modules, a batch norm is the only consumer of the convolution that is registered just before
# it. That does not hold in general, so other classes are not fused. They are named so that timm is not imported.
_POST_NORM_MODULES = frozenset(
    {
        "timm.layers.conv_bn_act",
        "timm.models._efficientnet_blocks",
        "timm.models._features",
        "timm.models.efficientnet",
        "timm.models.mobilenetv3",
        "timm.models.resnet",
    }
)
# Other subclasses of Conv2d transform their weights on each call.
_CONV_CLASS_NAMES = ("Conv2d", "Conv2dSame")


def fuse_child_batch_norms(block: nn.Module) -> None:
    """Fold in place the batch norms among the children of an `nn.Sequential` or a timm block, in eval mode."""
    if type(block) is not nn.Sequential and type(block).__module__ not in _POST_NORM_MODULES:
        return
    feature_names = getattr(block, "return_layers", ())  # the children whose outputs a feature extractor returns
    for (conv_name, conv), (norm_name, norm) in pairwise(list(block.named_children())):
        is_foldable = type(conv).__name__ in _CONV_CLASS_NAMES and isinstance(norm, nn.BatchNorm2d)
        if is_foldable and conv_name not in feature_names:
            setattr(block, conv_name, fuse_conv_bn_eval(conv, norm))  # type: ignore[arg-type,type-var]
            setattr(block, norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms include their activation
