"""Labelling images with a finished run."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from distcl.api.finished_run import FinishedRun
from distcl.caller_state import caller_state_restored
from distcl.data.augment import normalise
from distcl.data.decoding import UnreadableImageError, centre_crop, open_rgb, upright_rgb
from distcl.data.folders import find_images
from distcl.data.split import DECODER_THREADS, upload
from distcl.distributed.collectives import local_device
from distcl.errors import InputError
from distcl.store.state import place
from distcl.training.forward import inference_batch_size

Picture = str | os.PathLike[str] | Image.Image


@dataclass(frozen=True)
class Prediction:
    path: str | None
    """None for an image that was given in memory."""
    label: str
    confidence: float
    """The label's softmax probability, from 0 to 1."""


class Classifier:
    def __init__(self, run: FinishedRun) -> None:
        self.classes = run.result.classes
        self._images, self._device = run.config.settings.images, local_device()
        self._method = place(run.method(), self._device)

    def predict(self, images: Picture | Iterable[Picture]) -> list[Prediction]:
        """One prediction for each file, each image in a folder at any depth, and each Pillow image."""
        predictions, problems = self._predict(images)
        if problems:
            raise InputError(unreadable_message(problems))
        return predictions

    def _predict(self, images: Picture | Iterable[Picture]) -> tuple[list[Prediction], list[str]]:
        pictures = list(_expanded([images] if isinstance(images, str | os.PathLike | Image.Image) else images))
        predictions, problems = [], []
        size = inference_batch_size(self._images.size, self._device)
        with ThreadPoolExecutor(DECODER_THREADS) as pool:
            for start in range(0, len(pictures), size):
                batch = pictures[start : start + size]
                decoded = list(zip(batch, pool.map(self._decode, batch), strict=True))
                problems += [f"{picture}: {pixels}" for picture, pixels in decoded if isinstance(pixels, str)]
                predictions += self._label([(each, pixels) for each, pixels in decoded if not isinstance(pixels, str)])
        return predictions, problems

    def _decode(self, picture: Path | Image.Image) -> np.ndarray | str:
        try:
            image = open_rgb(picture) if isinstance(picture, Path) else upright_rgb(picture)
        except UnreadableImageError as error:
            return str(error)
        return centre_crop(image, self._images.size, self._images.crop_fraction)

    @torch.no_grad()
    def _label(self, decoded: list[tuple[Path | Image.Image, np.ndarray]]) -> list[Prediction]:
        if not decoded:
            return []
        pixels = upload(np.stack([pixels for _, pixels in decoded]), self._device)
        confidences, labels = self._method(normalise(pixels, self._images)).softmax(1).max(1)
        return [
            Prediction(str(picture) if isinstance(picture, Path) else None, self.classes[label], confidence)
            for (picture, _), label, confidence in zip(decoded, labels.tolist(), confidences.tolist(), strict=True)
        ]


def _expanded(pictures: Iterable[Picture]) -> Iterator[Path | Image.Image]:
    for picture in pictures:
        if isinstance(picture, Image.Image):
            yield picture
        elif (path := Path(picture).expanduser()).is_file():
            yield path
        elif found := find_images(path, skipped=[]):
            yield from found
        else:
            raise InputError(f"{path} {'holds no images' if path.exists() else 'does not exist'}.")


def unreadable_message(problems: list[str]) -> str:
    return "\n  ".join([f"{len(problems)} of the images cannot be read:", *problems])


def load(run: str | os.PathLike[str], *, trust_code: bool = False) -> Classifier:
    """The classifier of a finished run, from its folder or URI.

    `trust_code` allows the run's own copy of a user's method to be executed, if the original has changed or moved.
    """
    with caller_state_restored():
        return Classifier(FinishedRun.open(run, trust_code))
