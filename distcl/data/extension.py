"""The stream of an extended run: the old tasks, with only the images that were kept, and then the new task."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from distcl.data.split import DecodedImages, Images, Split, upload
from distcl.data.stream import Stream, TaskData
from distcl.hashing import array_digest, digest


class _Joined(Images):
    def __init__(self, kept: np.ndarray, new: Images) -> None:
        self.kept, self.new = DecodedImages(kept, np.arange(len(kept))), new
        self.size, self.streamed, self.boundary = new.size, new.streamed, len(kept)

    def open(self, row: int) -> Image.Image:
        return self.kept.open(row) if row < self.boundary else self.new.open(row - self.boundary)

    def read(self, rows: np.ndarray, device: torch.device) -> Tensor:
        pixels = torch.empty(len(rows), self.size, self.size, 3, dtype=torch.uint8, device=device)
        for images, chosen, offset in (
            (self.kept, rows < self.boundary, 0),
            (self.new, rows >= self.boundary, self.boundary),
        ):
            if chosen.any():
                pixels[upload(np.flatnonzero(chosen), device)] = images.read(rows[chosen] - offset, device)
        return pixels


def joined_split(
    pixels: np.ndarray, labels: np.ndarray, ids: np.ndarray, names: list[str], new: Split, first_id: int
) -> Split:
    """The kept images take the first rows, in their order."""
    return Split(
        _Joined(pixels, new.images),
        np.concatenate([labels, new.labels + len(names)]),
        np.concatenate([ids, new.ids + first_id]),
        np.zeros(len(labels) + len(new.labels), bool),
        names + new.class_names,
        digest(array_digest(pixels, labels), new.digest),
        new.notes,
    )


def extended_stream(train: Split, scored: Split, old_task_sizes: list[int], new: Stream) -> Stream:
    """`new` is the added classes on their own, as one task."""
    tasks, start = [], 0
    for size in old_task_sizes:
        classes, start = range(start, start + size), start + size
        tasks.append(TaskData(classes, *(np.flatnonzero(np.isin(split.labels, classes)) for split in (train, scored))))
    (added,) = new.tasks
    train_rows = added.train_rows + len(train.labels) - len(new.train.labels)
    scored_rows = added.scored_rows + len(scored.labels) - len(new.scored.labels)
    tasks.append(TaskData(range(start, start + len(new.order)), train_rows, scored_rows))
    return Stream(train, scored, [*range(start), *(start + label for label in new.order)], tasks)
