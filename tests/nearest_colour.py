"""A method that learns each class's mean colour, so that all that distcl reports of it can be worked out in NumPy."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.special import log_softmax, logsumexp, softmax

import distcl

MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.1, 0.3]
SETTINGS = {"images.size": 8, "images.mean": MEAN, "images.std": STD, "scenario.images_per_class": None}
COLOURS = {"a": (90, 90, 90), "b": (130, 90, 90), "c": (90, 115, 90), "d": (90, 90, 150), "e": (130, 115, 150)}
METHOD = """
import torch, distcl

class MeanColour(distcl.Backbone):
    width = 3

    def forward(self, images):
        return images.mean((2, 3))

class Network(distcl.NetworkSettings):
    def build(self, image_size):
        return MeanColour()

class NearestColour(distcl.Method):
    Network, closed_form, keeps_memory = Network, True, False

    def grow(self, new_classes):
        super().grow(new_classes)
        known = getattr(self, "centres", torch.zeros(0, 3))
        self.register_buffer("centres", torch.cat([known, torch.zeros(new_classes, 3)]))

    def consolidate(self, task):
        for label in task.classes:
            self.centres[label] = task.features(task.rows[task.labels[task.rows] == label]).mean(0)

    def classify(self, features):
        return -(features[:, None] - self.centres).square().sum(2)
"""


def write_colours(root, colours, seed=0):
    """`colours` maps classes to keys of COLOURS. They overlap, and their test folders differ in size."""
    rng = np.random.default_rng(seed)
    for index, (name, colour) in enumerate(colours.items()):
        for split, count in (("train", 6), ("test", 7 + 2 * index)):
            (folder := Path(root, split, name)).mkdir(parents=True)
            for number in range(count):
                pixels = rng.normal(COLOURS[colour], 22) + rng.uniform(-40, 40, (8, 8, 3))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number:02}.png")
    return Path(root)


def train_colours(names="abcd"):
    """Trains `first` on `colours`, in tasks of two classes."""
    Path("nearest.py").write_text(METHOD)
    photos = write_colours("colours", {name: name for name in names})
    return distcl.train(photos, method="nearest.py", preset="smoke", settings=SETTINGS, out="first")


def images(*folders):
    return [path for folder in folders for path in sorted(Path(folder).rglob("*.png"))]


def true_labels(paths, names=None):
    """`names` maps the name of a folder to that of its class, where they differ."""
    return np.array([(names or {}).get(path.parent.name, path.parent.name) for path in paths])


def colours_of(paths):
    return (np.array([np.asarray(Image.open(path)).mean((0, 1)) for path in paths]) / 255 - MEAN) / STD


class ByHand:
    """The same classifier without distcl. `folders` maps each class to the training folder of each of its outputs."""

    def __init__(self, folders):
        self.classes = list(folders)
        self.centres = [np.array([colours_of(images(each)).mean(0) for each in own]) for own in folders.values()]

    @classmethod
    def of(cls, names):
        return cls({name: [f"colours/train/{name}"] for name in names})

    def logits(self, paths):
        colours = colours_of(paths)[:, None]
        return np.stack([logsumexp(-np.square(colours - own).sum(2), 1) for own in self.centres], 1)

    def labels(self, paths):
        return np.array(self.classes)[self.logits(paths).argmax(1)]

    def accuracy(self, paths, names=None):
        return 100 * np.mean(self.labels(paths) == true_labels(paths, names))

    def probabilities(self, paths, names=None, held_out=None):
        """At the temperature that suits `held_out` best, or else `paths`, with labels smoothed by one image's worth."""
        held_out = held_out or paths
        smoothing, is_right = 1 / (len(held_out) + 1), true_labels(held_out, names)[:, None] == self.classes
        targets = (1 - smoothing) * is_right + smoothing / len(self.classes)
        temperatures = np.geomspace(0.03, 10, 10_000)
        fits = (targets * log_softmax(self.logits(held_out) / temperatures[:, None, None], 2)).sum((1, 2))
        return softmax(self.logits(paths) / temperatures[fits.argmax()], 1)


def probabilities_of(run, paths):
    """As distcl predicts them, in the order of the run's classes."""
    classifier = distcl.load(run)
    guesses = [{guess.label: guess.confidence for guess in each.top} for each in classifier.predict(paths, top=99)]
    assert all(each.keys() == set(classifier.classes) for each in guesses)
    return np.array([[each[name] for name in classifier.classes] for each in guesses])
