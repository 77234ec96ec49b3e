"""Each picture is decoded as a viewer shows it, or refused with the cause."""

import struct
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from distcl.data.decoding import UnreadableImageError, open_rgb
from helpers import cli, run, train_json

GREY = np.kron(np.array([[0, 85, 170], [255, 170, 0]]), np.ones((32, 32))).astype(np.uint8)


def error_of(path):
    return abs(np.asarray(open_rgb(Path(path)), int) - GREY[..., None]).max()


@pytest.mark.parametrize(
    "pixels",
    [
        (GREY / 255).astype(np.float32),
        GREY.astype(np.float32),
        GREY.astype(np.int32),
        GREY.astype(np.int32) * 257,
        GREY.astype(np.uint16) * 257,
    ],
    ids=["floats to 1", "floats to 255", "32 bits to 255", "32 bits to 65535", "16 bits"],
)
def test_a_tiff_of_any_usual_range_gives_the_picture(pixels):
    Image.fromarray(pixels).save("deep.tif")
    assert error_of("deep.tif") == 0


@pytest.mark.parametrize("scale", [np.float32(0.02), np.float32(-1), np.float32(40), np.float32("nan"), np.int32(9999)])
def test_a_tiff_whose_white_is_unclear_is_refused_with_its_range(scale):
    Image.fromarray(GREY * scale).save("deep.tif")
    with pytest.raises(UnreadableImageError, match=r"run from .* unclear which value is white"):
        open_rgb(Path("deep.tif"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(GREY).save(path := Path(f"turned.{suffix}"), exif=exif)
    assert np.array_equal(open_rgb(path), ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


def with_exif(path, *tags):
    """Each tag is its number, type, count and four bytes of value."""
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    block = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)
    Image.fromarray(GREY).rotate(90, expand=True).save(path, quality=100, exif=block)


def test_an_exif_tag_of_the_wrong_type_costs_neither_the_orientation_nor_the_predictions():
    with_exif("odd.jpg", (0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72"))  # the resolution as text
    with pytest.raises((TypeError, struct.error, ValueError)):
        ImageOps.exif_transpose(Image.open("odd.jpg"))
    assert error_of("odd.jpg") <= 2
    train_json("--method", "ridge")
    assert len(cli("predict", "run", "odd.jpg", "--json").json) == 1


@pytest.mark.filterwarnings("ignore")
def test_an_exif_block_of_random_bytes_is_ignored():
    rng = np.random.default_rng(0)
    for _ in range(200):
        tags = [(rng.choice([0x0112, 0x8769, 0x011A]), *rng.integers(0, 14, 2), rng.bytes(4)) for _ in range(3)]
        with_exif("odd.jpg", *tags)
        assert sorted(open_rgb(Path("odd.jpg")).size) == [64, 96]
    Image.fromarray(GREY).save("odd.png", exif=b"Exif\0\0no TIFF header")
    assert error_of("odd.png") == 0


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_of_any_format_is_read_or_named_and_raises_nothing_else():
    rng, refused = np.random.default_rng(0), 0
    write_heic("whole.heic")
    for suffix in ("jpg", "png", "tif", "webp", "gif", "bmp"):
        Image.fromarray(GREY).save(f"whole.{suffix}")
    for content in [path.read_bytes() for path in sorted(Path().glob("whole.*"))] * 15:
        at = rng.integers(8, min(400, len(content)))
        try:
            open_rgb(content[:at] + rng.bytes(2) + content[at + 2 : rng.choice([len(content), len(content) // 2])])
        except UnreadableImageError:
            refused += 1
    assert refused > 30


def write_heic(path):
    """As an iPhone held upright saves it: lying on its side, with an instruction to turn it."""
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = Image.fromarray(GREY).rotate(90, expand=True).convert("RGB")
    pillow_heif.from_bytes("RGB", picture.size, picture.tobytes()).save(path, quality=100, exif=exif.tobytes())


@pytest.mark.parametrize("command", [cli, pytest.param(run, marks=pytest.mark.slow)], ids=["here", "in a new process"])
def test_predict_reads_an_iphones_heic_among_jpegs_and_names_what_it_leaves_out(command):
    Path("phone").mkdir()
    write_heic("phone/IMG_1.HEIC")
    Image.fromarray(GREY).save("phone/IMG_2.JPG")
    Path("phone/IMG_1.MOV").touch()
    assert error_of("phone/IMG_1.HEIC") <= 3
    train_json("--method", "ridge")
    outcome = command("predict", "run", "phone", "--json")
    heic, jpeg = outcome.json
    assert (heic["path"], heic["label"], "IMG_1.MOV" in outcome.err) == ("phone/IMG_1.HEIC", jpeg["label"], True)
