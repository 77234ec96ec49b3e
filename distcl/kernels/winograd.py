"""3×3 convolution by Winograd's F(4×4, 3×3), as in Lavin and Gray (2016): a quarter of the multiplications.

torch's CPU kernels do not use it. Every stage here is one matrix product, on channels-last tensors.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TILE, PATCH = 4, 6


def _both_axes(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float64)
    return torch.kron(matrix, matrix).float()


_INPUT = _both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = _both_axes(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
_OUTPUT = _both_axes([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def _patches(grid: Tensor) -> Tensor:
    """The transformed, overlapping patches of an (images, height, width, channels) grid: (36, tiles, channels)."""
    padded = F.pad(grid, (0, 0, 1, 1, 1, 1))
    patches = padded.unfold(1, PATCH, TILE).unfold(2, PATCH, TILE).permute(4, 5, 0, 1, 2, 3)
    return (_INPUT @ patches.reshape(PATCH**2, -1)).view(PATCH**2, -1, grid.shape[3])


def _as_tiles(grid: Tensor) -> Tensor:
    return grid.unflatten(1, (-1, TILE)).unflatten(3, (-1, TILE)).permute(2, 4, 0, 1, 3, 5)


def _chunks(grid: Tensor) -> tuple[Tensor, ...]:
    """Few enough images that the stages stay in the cache, yet enough tiles for efficient products."""
    tiles = grid.shape[1] * grid.shape[2] // TILE**2
    return grid.split(max(1, 256 // tiles))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor) -> Tensor:
        grid, (outputs, inputs) = images.permute(0, 2, 3, 1), weight.shape[:2]
        kernel = (_KERNEL @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, outputs, inputs)
        result = grid.new_empty(*grid.shape[:3], outputs)
        patches = []
        for source, target in zip(_chunks(grid), map(_as_tiles, _chunks(result)), strict=True):
            patches.append(_patches(source))
            target.copy_((_OUTPUT @ (patches[-1] @ kernel.mT).flatten(1)).view(target.shape))
        ctx.save_for_backward(kernel, *patches)
        return result.permute(0, 3, 1, 2).detach()  # not a view, so that later layers may work in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        kernel, *patches = ctx.saved_tensors
        grid, (outputs, inputs) = gradient.permute(0, 2, 3, 1), kernel.shape[1:]
        count, height, width = grid.shape[:3]
        of_kernel, of_images = torch.zeros_like(kernel), grid.new_empty(count, height, width, inputs)
        for source, patch, target in zip(_chunks(grid), patches, _chunks(of_images), strict=True):
            of_products = (_OUTPUT.T @ _as_tiles(source).reshape(TILE**2, -1)).view(PATCH**2, -1, outputs)
            of_kernel.baddbmm_(of_products.mT, patch)
            of_patches = _INPUT.T @ (of_products @ kernel).flatten(1)
            _as_tiles(target).copy_(
                _overlap_add(of_patches.view(PATCH, PATCH, -1, height // TILE, width // TILE, inputs))
            )
        of_weight = (_KERNEL.T @ of_kernel.flatten(1)).view(3, 3, outputs, inputs)
        return of_images.permute(0, 3, 1, 2), of_weight.permute(2, 3, 0, 1)


def _overlap_add(patches: Tensor) -> Tensor:
    """Each patch's rim belongs to its neighbours' tiles. Gives the tiles."""
    patches[4, :, :, :-1] += patches[0, :, :, 1:]
    patches[1, :, :, 1:] += patches[5, :, :, :-1]
    patches = patches[1:5]
    patches[:, 4, :, :, :-1] += patches[:, 0, :, :, 1:]
    patches[:, 1, :, :, 1:] += patches[:, 5, :, :, :-1]
    return patches[:, 1:5]


def winograd_convolution(images: Tensor, weight: Tensor) -> Tensor:
    """With stride 1 and padding 1, for sides that are multiples of 4."""
    return _Convolution.apply(images, weight)
