"""The `Task` that methods are given. It shares their work among the workers, so methods need no distributed code."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from distcl.config.settings import MethodSettings
from distcl.data.augment import DRAWS, normalise
from distcl.data.split import upload
from distcl.data.stream import Stream
from distcl.distributed.collectives import Group
from distcl.errors import DistclError, DivergedError
from distcl.hashing import array_digest, generator
from distcl.memory.policies import by_herding, by_merit, log_odds
from distcl.memory.store import Memory
from distcl.methods.base import Method
from distcl.methods.task import Batch, Task
from distcl.models.layers import Backbone
from distcl.training.forward import embed, global_features


class TaskContext(Task):
    def __init__(
        self,
        number: int,
        method: Method[MethodSettings],
        teacher: Method[MethodSettings] | None,
        memory: Memory,
        stream: Stream,
        group: Group,
    ) -> None:
        data = stream.tasks[number - 1]
        self.number, self.classes, self.rows = number, data.classes, data.train_rows
        self.rows_so_far = np.concatenate([task.train_rows for task in stream.tasks[:number]])
        self.labels = stream.train_labels
        self.memory = memory.widened(data.classes.stop, group.device)
        self.teacher = teacher
        self.diagnostics, self.loss_terms = {}, {}
        self.method, self.settings, self.stream, self.group = method, method.settings, stream, group

    def generator(self, *purpose: int | str) -> np.random.Generator:
        return generator(self.settings.seed, self.number, *purpose)

    def features(self, rows: np.ndarray, augmented: bool = False, backbone: Backbone | None = None) -> Tensor:
        draws = self.generator("features").random((len(rows), DRAWS)) if augmented else None
        features = embed(
            backbone or self.method.backbone, self.stream.train.images, rows, self.settings, self.group, draws
        )
        if not features.isfinite().all():
            raise DivergedError(f"Training diverged: the features are NaN or infinite after task {self.number}.")
        return features

    def mean_over_batches(self, measure: Callable[[Batch], list[Tensor]]) -> list[Tensor]:
        self.method.eval()
        size, device = self.settings.train.batch_size, self.group.device
        order = self.generator("measure").permutation(self.rows)
        batches = [order[start : start + size] for start in range(0, len(order), size)]
        # With fewer batches than ranks, each rank measures all of them.
        group = self.group if len(batches) >= self.group.size else self.group.alone()
        totals: list[Tensor] = []
        for rows in batches[group.share(len(batches))]:
            images = normalise(self.stream.train.images.read(rows, device), self.settings.images)
            features = partial(
                global_features,
                images=images,
                total=len(rows),
                group=group.alone(),
                settings=self.settings,
            )
            labels = upload(self.labels[rows], device)
            values = measure(Batch(labels, labels[:0], labels[:0], features))
            totals = [a + b for a, b in zip(totals, values, strict=True)] if totals else values
        return [group.sum(total) / len(batches) for total in totals]

    @torch.no_grad()
    def choose_exemplars(self) -> None:
        quota, policy = self.settings.memory.size // self.classes.stop, self.settings.memory.policy
        if quota == 0:
            return
        self.method.eval()
        features = None
        if policy != "random":
            features = self.features(self.rows, augmented=policy == "herding" and self.method.herds_augmented)
        rows = self.group.from_rank_zero(lambda: self._select(features, quota))
        logits = self.method.head(self.features(rows))
        self.memory = self.memory.cut(self.labels, quota).extended(rows, self.group.from_rank_zero(logits.cpu))

    def _select(self, features: Tensor | None, quota: int) -> np.ndarray:
        labels, ids = self.labels[self.rows], self.stream.train.ids[self.rows]
        rank: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
        if features is None:
            rank, merit = by_merit, self.generator("exemplars").random(len(ids))
        elif self.settings.memory.policy == "herding":
            rank, merit = by_herding, features.cpu().numpy()
        else:
            logits = self.method.new_class_logits(self, features).cpu()
            rank, merit = by_merit, log_odds(logits, torch.from_numpy(labels - self.classes.start)).numpy()
        members = [np.flatnonzero(labels == label) for label in self.classes]
        return self.rows[np.concatenate([each[rank(merit[each], ids[each], quota)] for each in members])]

    def check_memories_agree(self) -> None:
        arrays = [tensor.cpu().numpy() for tensor in self.memory.tensors().values()]
        if len(set(self.group.collect(array_digest(*arrays)))) > 1:
            raise DistclError("The workers' memories differ, so their results cannot be trusted.")
