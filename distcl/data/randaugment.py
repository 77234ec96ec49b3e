"""RandAugment on a batch, with the operations and ranges of timm's `rand-mM-mstd0.5-inc1`.

Images that drew the same operation are transformed together. An operation takes float pixels from 0 to
255, shaped (images, 3, size, size), and each image's signed strength from -1 to 1.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from distcl.data.split import upload

LAYERS = 2
RANDAUGMENT_DRAWS = 5 * LAYERS


def _each(values: np.ndarray, images: Tensor) -> Tensor:
    return upload(values.astype(np.float32), images.device).view(-1, 1, 1, 1)


def _grey(images: Tensor) -> Tensor:
    return (0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]).round()


def _enhance(plain: Tensor, images: Tensor, strength: np.ndarray) -> Tensor:
    return torch.lerp(plain.expand_as(images), images, _each(1 + 0.9 * strength, images))


def autocontrast(images: Tensor, strength: np.ndarray) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(high > low, (images - low) * (255 / (high - low).clamp(min=1)), images)


def equalize(images: Tensor, strength: np.ndarray) -> Tensor:
    values = images.flatten(2).long()
    counts = values.new_zeros(*values.shape[:2], 256).scatter_add_(2, values, torch.ones_like(values))
    step = (values.shape[2] - counts.gather(2, values.amax(2, keepdim=True))) // 255
    table = (counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)
    return torch.where(step > 0, table.gather(2, values), values).view(images.shape).float()


def invert(images: Tensor, strength: np.ndarray) -> Tensor:
    return 255 - images


def posterize(images: Tensor, strength: np.ndarray) -> Tensor:
    step = _each(2 ** (4 + np.floor(4 * abs(strength))), images)
    return (images / step).floor() * step


def solarize(images: Tensor, strength: np.ndarray) -> Tensor:
    return torch.where(images < _each(256 - np.floor(256 * abs(strength)), images), images, 255 - images)


def solarize_add(images: Tensor, strength: np.ndarray) -> Tensor:
    return images + (images < 128) * _each(np.floor(110 * abs(strength)), images)


def colour(images: Tensor, strength: np.ndarray) -> Tensor:
    return _enhance(_grey(images), images, strength)


def contrast(images: Tensor, strength: np.ndarray) -> Tensor:
    return _enhance(_grey(images).mean((2, 3), keepdim=True).round(), images, strength)


def brightness(images: Tensor, strength: np.ndarray) -> Tensor:
    return images * _each(1 + 0.9 * strength, images)


def sharpness(images: Tensor, strength: np.ndarray) -> Tensor:
    smooth = images.clone()
    smooth[..., 1:-1, 1:-1] = (9 * F.avg_pool2d(images, 3, 1) + 4 * images[..., 1:-1, 1:-1]) / 13
    return _enhance(smooth.round(), images, strength)


PIXEL_OPERATIONS: tuple[Callable[[Tensor, np.ndarray], Tensor], ...] = (
    autocontrast,
    equalize,
    invert,
    posterize,
    solarize,
    solarize_add,
    colour,
    contrast,
    brightness,
    sharpness,
)
WARPS = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")


def warp(images: Tensor, kinds: np.ndarray, strength: np.ndarray, fill: np.ndarray) -> Tensor:
    """All five geometric operations in one resampling. `kinds` indexes WARPS."""
    angle, shear_x, shear_y, move_x, move_y = (np.where(kinds == kind, strength, 0) for kind in range(5))
    cos, sin = np.cos(np.radians(30 * angle)), np.sin(np.radians(30 * angle))
    # Coordinates run from -1 to 1. A shear holds the top or left edge still.
    matrix = [
        [cos, 0.3 * shear_x - sin, 0.3 * shear_x + 0.9 * move_x],
        [0.3 * shear_y + sin, cos, 0.3 * shear_y + 0.9 * move_y],
    ]
    theta = upload(np.array(matrix, np.float32).transpose(2, 0, 1), images.device)
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    warped = F.grid_sample(images, grid, "bicubic", "border", align_corners=False)
    inside = (grid[..., 0].abs() <= 1) & (grid[..., 1].abs() <= 1)
    return torch.where(inside[:, None], warped, upload(fill, images.device).view(1, 3, 1, 1))


def randaugment(pixels: Tensor, draws: np.ndarray, magnitude: float, fill: np.ndarray) -> Tensor:
    """Two operations on each image, each applied with probability one half."""
    pixels = pixels.clone()
    for choice, applied, sign, radius, angle in draws.reshape(len(draws), LAYERS, 5).transpose(1, 2, 0):
        noise = np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)  # Box-Muller
        strength = np.clip(magnitude + 0.5 * noise, 0, 10) / 10 * np.where(sign < 0.5, -1, 1)
        operation = (choice * (len(PIXEL_OPERATIONS) + len(WARPS))).astype(int)
        group = np.where(applied < 0.5, np.minimum(operation, len(PIXEL_OPERATIONS)), -1)
        for number in np.unique(group[group >= 0]):
            rows = np.flatnonzero(group == number)
            index = upload(rows, pixels.device)
            images = pixels.index_select(0, index).permute(0, 3, 1, 2).contiguous().float()
            if number < len(PIXEL_OPERATIONS):
                images = PIXEL_OPERATIONS[number](images, strength[rows])
            else:
                images = warp(images, operation[rows] - number, strength[rows], fill)
            pixels.index_copy_(0, index, images.round_().clamp_(0, 255).byte().permute(0, 2, 3, 1))
    return pixels
