import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import auto_augment as timm

from distcl.config.settings import AugmentSettings, ImageSettings
from distcl.data import randaugment as ours
from distcl.data.augment import DRAWS, augment, crop_and_flip, cutout, normalise

RNG = np.random.default_rng(0)
PICTURE = Image.fromarray(RNG.integers(20, 230, (6, 6, 3), np.uint8)).resize((32, 32), Image.BICUBIC)
PIXELS = torch.tensor(np.asarray(PICTURE))[None]
FILL = (129, 124, 112)


@given(st.integers(0, 8), st.integers(0, 8), st.booleans())
def test_crop_and_flip_match_numpy(top, left, flipped):
    expected = np.pad(np.asarray(PICTURE), ((4, 4), (4, 4), (0, 0)))[top : top + 32, left : left + 32]
    actual = crop_and_flip(PIXELS, 4, np.array([[top, left]]), np.array([flipped]))
    assert np.array_equal(actual[0], expected[:, ::-1] if flipped else expected)


def test_cutout_is_clipped_at_the_border():
    expected = PIXELS.clone()
    expected[0, 0:11, 22:32] = 0
    assert torch.equal(cutout(PIXELS, 16, np.array([[3, 30]])), expected)


def test_normalise():
    settings = ImageSettings()
    expected = (PIXELS / 255 - torch.tensor(settings.mean)) / torch.tensor(settings.std)
    torch.testing.assert_close(normalise(PIXELS, settings), expected.permute(0, 3, 1, 2))


TIMM_NAMES = [
    *("AutoContrast", "Equalize", "Invert", "PosterizeIncreasing", "SolarizeIncreasing", "SolarizeAdd"),
    *("ColorIncreasing", "ContrastIncreasing", "BrightnessIncreasing", "SharpnessIncreasing"),
    *("Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel"),
]


@pytest.mark.parametrize("strength", [0.9, -0.6])
@pytest.mark.parametrize("name", TIMM_NAMES)
def test_each_operation_matches_timms(name, strength, monkeypatch):
    assert set(TIMM_NAMES) == set(timm._RAND_INCREASING_TRANSFORMS)
    monkeypatch.setattr(timm, "_randomly_negate", lambda value: value * np.sign(strength))
    options = {"img_mean": FILL, "interpolation": Image.BICUBIC}
    expected = np.asarray(timm.AugmentOp(name, 1, abs(strength) * 10, options)(PICTURE), float)
    images, index = PIXELS.permute(0, 3, 1, 2).float(), TIMM_NAMES.index(name)
    if index < 10:
        actual = ours.PIXEL_OPERATIONS[index](images, np.array([strength]))
    else:
        actual = ours.warp(images, np.array([index - 10]), np.array([strength]), np.float32(FILL))
    error = abs(actual.round().clamp(0, 255)[0].permute(1, 2, 0).numpy() - expected)
    # The libraries' bicubic kernels differ slightly.
    assert error.max() <= 2 if index < 10 else error.mean() < 1


def test_each_image_follows_its_own_draws_whatever_the_batch():
    settings, draws = AugmentSettings(randaugment=9, cutout=8), RNG.random((64, DRAWS))
    batch = PIXELS.expand(64, -1, -1, -1)
    together = augment(batch, draws, settings, ImageSettings())
    apart = [augment(batch[part], draws[part], settings, ImageSettings()) for part in (slice(21), slice(21, 64))]
    assert torch.equal(together, torch.cat(apart))
    assert len(together.flatten(1).unique(dim=0)) == 64


def test_a_quarter_of_the_images_escape_both_operations():
    result = ours.randaugment(PIXELS.expand(1000, -1, -1, -1), RNG.random((1000, 10)), 9, np.float32(FILL))
    assert 0.22 < (result == PIXELS).flatten(1).all(1).float().mean() < 0.32
