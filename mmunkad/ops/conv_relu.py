"""A convolution, its bias, a shortcut and a ReLU; on a GPU as one kernel of cuDNN's."""

from typing import Any

import torch
from torch import Tensor, nn

from mmunkad.ops.winograd import convolve


class FusedConvReLU(torch.autograd.Function):
    """PyTorch has the kernel, and no gradient for it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, shortcut: Tensor | None, conv: nn.Conv2d) -> Tensor:
        geometry: Any = conv.stride, conv.padding, conv.dilation, conv.groups
        if shortcut is None:
            y = torch.cudnn_convolution_relu(x, weight, bias, *geometry)
        else:
            y = torch.cudnn_convolution_add_relu(x, weight, shortcut, 1, bias, *geometry)
        ctx.save_for_backward(x, weight, y)
        ctx.geometry = *geometry[:3], False, (0, 0), conv.groups
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, y), needed = ctx.saved_tensors, ctx.needs_input_grad
        grad = torch.ops.aten.threshold_backward(grads[0], y, 0)
        own = torch.ops.aten.convolution_backward(grad, x, weight, [len(weight)], *ctx.geometry, needed[:3])
        return *own, grad if needed[3] else None, None


def conv_relu(x: Tensor, conv: nn.Conv2d, folded: tuple[Tensor, Tensor], shortcut: Tensor | None = None) -> Tensor:
    """`relu(conv(x) + shortcut)`, with the weight and bias `folded`, which are of the type of `x`."""
    if x.dtype == torch.bfloat16 and x.is_cuda and torch.backends.cudnn.enabled and not torch.version.hip:
        return FusedConvReLU.apply(x, *folded, shortcut, conv)
    y = convolve(x, conv, folded)
    return (y if shortcut is None else y.add_(shortcut)).relu_()
