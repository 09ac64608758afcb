"""The ops on a GPU give the values and gradients of plain PyTorch in fp32."""

import pytest
import torch
from torchvision.ops import roi_align

from mmunkad.ops.conv_relu import conv_relu
from mmunkad.ops.roi_align import pool_table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def assert_close_in_bf16(ours, reference, inputs):
    weights = torch.randn_like(reference)
    results = [(y.float(), *torch.autograd.grad((y * weights).sum(), inputs)) for y in (ours, reference)]
    for got, expected in zip(*results, strict=True):
        assert (got - expected).norm() <= 0.03 * expected.norm()


def in_bf16(*shape):
    """Values that bf16 holds exactly."""
    return torch.randn(shape, device="cuda").bfloat16().float().requires_grad_()


@pytest.mark.parametrize("size, stride, with_shortcut", [(1, 1, True), (3, 1, True), (3, 2, False)])
def test_conv_relu(size, stride, with_shortcut):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(16, 32, size, stride, size // 2)
    inputs = [in_bf16(2, 16, 10, 14), in_bf16(32, 16, size, size), in_bf16(32)] + [
        in_bf16(2, 32, 10, 14)
    ] * with_shortcut
    reference = (torch.conv2d(*inputs[:3], stride, size // 2) + sum(inputs[3:])).relu()
    x, weight, bias, *shortcut = (
        own.bfloat16().contiguous(memory_format=torch.channels_last) if own.ndim == 4 else own.bfloat16()
        for own in inputs
    )
    assert_close_in_bf16(conv_relu(x, conv, (weight, bias), *shortcut), reference, inputs)


def test_pool_table():
    torch.manual_seed(0)
    maps, corners = in_bf16(1, 8, 30, 40), torch.rand(50, 2, device="cuda") * 20
    boxes = torch.cat([corners, corners + 25 * torch.rand_like(corners)], 1)
    shapes, table = torch.tensor([[30, 40]] * 50, device="cuda"), maps[0].flatten(1).T.contiguous().bfloat16()
    pooled = pool_table(table, boxes, torch.zeros_like(shapes[:, 0]), shapes, 7).permute(0, 3, 1, 2)
    assert_close_in_bf16(pooled, roi_align(maps, [boxes], 7, aligned=True), [maps])
