"""The images that a finished run keeps in its folder, so that it can be extended without its data."""

from dataclasses import asdict, dataclass

import numpy as np
import safetensors.numpy
import torch

from distcl.data.split import Split
from distcl.data.stream import Stream
from distcl.errors import InputError
from distcl.hashing import generator
from distcl.store.file_names import KEPT_IMAGES
from distcl.store.folder import Folder
from distcl.store.formats import FORMAT

HELD_OUT_PER_CLASS = 50
HELD_OUT_BYTES = 2**28


def pixels_of(split: Split, rows: np.ndarray) -> np.ndarray:
    if len(rows) == 0:
        return np.zeros((0, split.images.size, split.images.size, 3), np.uint8)
    return split.images.read(rows, torch.device("cpu")).numpy()


@dataclass(frozen=True)
class KeptImages:
    """Labels count classes in the order learnt. Exemplars are in the memory's order."""

    exemplars: np.ndarray
    exemplar_labels: np.ndarray
    exemplar_ids: np.ndarray
    held_out: np.ndarray
    held_out_labels: np.ndarray
    next_id: np.ndarray
    """The first sample id that no image of the run has had."""

    @classmethod
    def of(cls, stream: Stream, memory_rows: np.ndarray) -> "KeptImages":
        classes = len(stream.order)
        count = int(np.clip(HELD_OUT_BYTES // (classes * 3 * stream.scored.images.size**2), 1, HELD_OUT_PER_CLASS))
        members = (np.flatnonzero(stream.scored_labels == label) for label in range(classes))
        # The purpose string seeds the sample, so it must stay as it is.
        rows = np.concatenate([generator("keepsake").permutation(each)[:count] for each in members])
        return cls(
            pixels_of(stream.train, memory_rows),
            stream.train_labels[memory_rows],
            stream.train.ids[memory_rows],
            pixels_of(stream.scored, rows),
            stream.scored_labels[rows],
            np.array([stream.train.ids.max() + 1]),
        )

    def write(self, folder: Folder) -> None:
        folder.write(KEPT_IMAGES, safetensors.numpy.save(asdict(self), {"format": str(FORMAT)}))

    @classmethod
    def read(cls, folder: Folder) -> "KeptImages":
        try:
            return cls(**safetensors.numpy.load(folder.read(KEPT_IMAGES) or b""))
        except safetensors.SafetensorError as error:
            raise InputError(
                f"{KEPT_IMAGES} in {folder} is missing or damaged. Rerun its command to restore it."
            ) from error
