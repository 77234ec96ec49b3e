"""What a user should know about the data before anything is trained on it."""

import shlex

from distcl.config.presets import NAMED_DATASETS
from distcl.data.summary import DataSummary
from distcl.errors import NOTES
from distcl.experiment.experiment import Experiment
from distcl.models.resnet import pretrained_name

FEW_IMAGES = 5000
"""Below this, a network that is trained from scratch has no chance against a pretrained one."""


def summarise(*experiments: Experiment) -> DataSummary:
    """For one experiment of each method, all on the same tasks."""
    settings = experiments[0].config.settings
    summary = DataSummary.of(experiments[0].stream, settings.dataset)
    images = sum(each.training_images for each in summary.classes)
    from_scratch = not any(pretrained_name(each.config.settings.model) for each in experiments)
    if settings.dataset not in NAMED_DATASETS and from_scratch and images < FEW_IMAGES:
        layout = [] if settings.layout == "auto" else ["--layout", settings.layout]
        command = shlex.join(["distcl", "train", settings.dataset, *layout, "--method", "ridge"])
        summary.notes.append(
            f"This starts from an untrained network, with only {images:,} images. "
            f"A pretrained one is usually far more accurate: {command}"
        )
    return summary


def note_on_data(summary: DataSummary) -> None:
    for warning in summary.warnings():
        NOTES.warning(warning)
