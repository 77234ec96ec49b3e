"""One way from an image file to pixels, for training and prediction alike."""

import io
import math
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)

Encoded = Path | bytes | np.ndarray


class UnreadableImageError(Exception):
    pass


def open_rgb(source: Encoded) -> Image.Image:
    if isinstance(source, np.ndarray):
        return Image.fromarray(source).convert("RGB")
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return upright_rgb(opened)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImageError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError("not an image") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableImageError(str(error)) from error


def upright_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: upright, in RGB, with white behind any transparency."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def centre_crop(image: Image.Image, size: int, fraction: float) -> np.ndarray:
    side = min(image.size) * fraction
    return _resized(image, size, (image.width - side) / 2, (image.height - side) / 2, side, side)


def random_resized_crop(image: Image.Image, size: int, draw: float) -> np.ndarray:
    """A patch of 8% to 100% of the area, with sides in a ratio from 3:4 to 4:3."""
    rng = random.Random(draw)
    for _ in range(10):
        area = image.width * image.height * rng.uniform(0.08, 1)
        ratio = (4 / 3) ** rng.uniform(-1, 1)
        width, height = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if width <= image.width and height <= image.height:
            left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
            return _resized(image, size, left, top, width, height)
    return centre_crop(image, size, 1)


def _resized(image: Image.Image, size: int, left: float, top: float, width: float, height: float) -> np.ndarray:
    box = (left, top, min(left + width, image.width), min(top + height, image.height))
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, box))
