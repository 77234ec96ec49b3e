"""16-bit grey files from a sensor that fills fewer bits."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import distcl
from helpers import cli

DIGITS = load_digits()


def write_digits(root, bits, rows=range(60)):
    """Every third is dim, so a scale for each image would differ from one for all."""
    for row in rows:
        (folder := Path(root, str(DIGITS.target[row]))).mkdir(parents=True, exist_ok=True)
        levels = (DIGITS.images[row] * (15 if row % 3 else 4)).astype(np.uint16)
        Image.fromarray(levels.astype(np.uint8) if bits == 8 else levels << (bits - 8)).save(folder / f"{row}.png")
    return Path(root)


def train(bits):
    return distcl.train(
        write_digits(f"{bits} bits", bits),
        method="ridge",
        preset="smoke",
        settings={"scenario.tasks": 2, "images.size": 16},
        out=f"run-{bits}",
    )


@pytest.mark.parametrize("bits", [12, *(pytest.param(bits, marks=pytest.mark.slow) for bits in (10, 16))])
def test_they_train_predict_and_extend_as_8_bit_files_do(bits):
    runs = train(bits), train(8)
    assert runs[0].matrix == runs[1].matrix
    dim = [write_digits(f"dim {each}", each, range(300, 330, 3)) for each in (bits, 8)]
    deep, plain = (
        [each.confidence for each in distcl.load(run.out).predict(new)] for run, new in zip(runs, dim, strict=True)
    )
    assert deep == plain
    extended = [distcl.extend(run.out, new) for run, new in zip(runs, dim, strict=True)]
    assert extended[0].matrix == extended[1].matrix


def test_an_image_far_brighter_than_the_runs_scale_is_refused_and_not_read_as_white():
    outcome = cli("predict", train(10).out, write_digits("new", 16, [301]))
    assert (outcome.status, "the training images have 10 bits" in outcome.err) == (2, True)
