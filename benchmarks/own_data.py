"""From CIFAR-100 as class folders: train on 10 classes, delete them, extend by 5 twice, and predict.

python benchmarks/own_data.py CIFAR100 [--images 100]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from distcl.data.sources import load_split
from distcl.data.split import Split
from distcl.methods.resolved_config import as_layer, resolve

METHODS = {
    "lvt": ["--method", "lvt"],
    "dkt": ["--method", "dkt"],
    "pretrained": ["--method", "er", "--set", "model.backbone=timm/resnet18.a1_in1k"],
}
TEST_IMAGES = 50


def write_folders(split: Split, labels: range, count: int, root: Path) -> Path:
    for label in labels:
        (root / split.class_names[label]).mkdir(parents=True)
        for row in np.flatnonzero(split.labels == label)[:count]:
            split.images.open(row).save(root / split.class_names[label] / f"{row}.png")
    return root


def distcl(*arguments: object) -> dict:
    command = [sys.executable, "-m", "distcl", *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=100, help="of each class")
    parser.add_argument("--methods", default=",".join(METHODS))
    arguments = parser.parse_args()
    settings = resolve({}, as_layer({"dataset": "cifar100", "data": arguments.data}, "benchmark"), "paper").settings
    train, test = load_split(settings, "train"), load_split(settings, "test")
    for method in arguments.methods.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            for month, labels in enumerate((range(10), range(10, 15), range(15, 20))):
                photos = write_folders(train, labels, arguments.images, root / "photos")
                command = ["extend", root / str(month - 1), photos] if month else ["train", photos, *METHODS[method]]
                result = distcl(*command, "--out", root / str(month))
                shutil.rmtree(photos)
            predictions = distcl("predict", root / "2", write_folders(test, range(20), TEST_IMAGES, root / "test"))
        right = np.mean([each["label"] == Path(each["path"]).parent.name for each in predictions])
        print(
            f"{method}: {right:.1%} of {len(predictions)} test images; the run says {result['overall_accuracy']:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
