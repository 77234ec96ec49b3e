"""A run's TensorBoard log: a file for each task, since an object store cannot append to one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distcl.errors import naming_path
from distcl.metrics import Progress, Scores, final_accuracy
from distcl.store.folder import Folder


@contextmanager
def event_file(folder: Folder, name: str) -> Iterator[Any]:
    """A SummaryWriter, whose events become one file of the folder."""
    from tensorboardX import SummaryWriter

    with naming_path(tempfile.gettempdir()), tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            yield writer
        (events,) = Path(scratch).iterdir()
        folder.write(name, events.read_bytes())


def log_task(folder: Folder, scores: Scores, losses: list[Progress]) -> None:
    summary = scores.summary()
    figures = {name: summary[name] for name in ("final_accuracy", "average_accuracy", "forgetting")}
    figures |= {"task_il_accuracy": final_accuracy(scores.task_il_matrix), **scores.history[-1]}
    earlier_steps = int(sum(task["steps"] for task in scores.history[:-1]))
    with event_file(folder, f"tensorboard/events.out.tfevents.{scores.tasks:05d}") as writer:
        for progress in losses:
            writer.add_scalar("by_step/loss", progress.loss, earlier_steps + progress.step)
        for name, value in figures.items():
            if value is not None:
                writer.add_scalar(f"by_task/{name}", value, scores.tasks)
