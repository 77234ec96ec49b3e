"""Thumbnails of each class's first exemplars, for the report."""

import base64
import io

import numpy as np
from PIL import Image

from distcl.data.stream import Stream
from distcl.store.file_names import THUMBNAILS
from distcl.store.folder import Folder
from distcl.store.kept_images import pixels_of

CLASSES_SHOWN, EXEMPLARS_SHOWN, SIDE = 100, 5, 64


def write_thumbnails(folder: Folder, stream: Stream, memory_rows: np.ndarray) -> None:
    classes, labels = [], stream.classes_of(stream.train_labels[memory_rows])
    for label, name in enumerate(stream.class_names[:CLASSES_SHOWN]):
        rows = memory_rows[labels == label]
        if len(rows):
            strip = Image.fromarray(np.hstack(list(pixels_of(stream.train, rows[:EXEMPLARS_SHOWN]))))
            strip.thumbnail((SIDE * EXEMPLARS_SHOWN, SIDE))
            buffer = io.BytesIO()
            strip.save(buffer, "png")
            classes.append({"name": name, "count": len(rows), "png": base64.b64encode(buffer.getvalue()).decode()})
    folder.write_json(THUMBNAILS, {"classes": classes})
