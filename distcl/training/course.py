"""A recipe on a stream of tasks, and the keys of the states that it passes through."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from distcl.config.logistics import LOGISTICS
from distcl.config.settings import AnySettings
from distcl.data.listing import SplitName
from distcl.data.sources import load_split
from distcl.data.split import Split
from distcl.data.stream import Stream, build_stream, class_order
from distcl.hashing import digest
from distcl.methods.recipe import Recipe
from distcl.storage import FORMAT


@dataclass(frozen=True, eq=False)
class Course:
    recipe: Recipe
    stream: Stream
    inherited: tuple[str, ...] = ()
    """Keys for the tasks that an extended run has already learnt."""

    def acting_settings(self, task: int) -> dict[str, Any]:
        recipe = self.recipe
        idle = LOGISTICS | recipe.method.idle_settings(recipe.settings, task)
        idle |= set() if recipe.method.keeps_memory else {"memory.size", "memory.policy"}
        idle |= {"method.name"} if recipe.source else set()  # a file's path; its code is in the key
        # The scenario acts only through the task's images, which are in the key too.
        return {k: v for k, v in recipe.values.items() if k not in idle and not k.startswith("scenario.")}

    @cached_property
    def keys(self) -> list[str]:
        """Two courses with the same key at a task have the same state after it."""
        keys = [digest(FORMAT, self.recipe.source, self.recipe.method.__name__)]
        keys += self.inherited
        for task, images in list(enumerate(self.stream.task_digests, 1))[len(self.inherited) :]:
            keys.append(digest(keys[-1], images, self.acting_settings(task)))
        return keys[1:]

    @property
    def counts(self) -> dict[str, int]:
        """The settings that may have been left to the data."""
        return {"scenario.classes": len(self.stream.order), "scenario.tasks": len(self.stream.tasks)}


class Courses:
    """Makes courses, loading each split and dividing each scenario once."""

    def __init__(self) -> None:
        self._splits: dict[str, Split] = {}
        self._streams: dict[str, Stream] = {}

    def for_search(self, recipe: Recipe) -> Course:
        """Scored on held-out training images. The test split is not opened."""
        return self._course(recipe, None)

    def for_test(self, recipe: Recipe) -> Course:
        self._split(recipe.settings, "train")  # first, so that its faults are the ones reported
        return self._course(recipe, self._split(recipe.settings, "test"))

    def class_count(self, settings: AnySettings) -> int:
        return len(class_order(settings.scenario, len(self._split(settings, "train").class_names)))

    def _course(self, recipe: Recipe, test: Split | None) -> Course:
        settings = recipe.settings
        train = self._split(settings, "train")
        key = digest(id(train), id(test), settings.scenario.model_dump())
        if key not in self._streams:
            self._streams[key] = build_stream(settings.scenario, train, test)
        recipe.method.check(settings, len(self._streams[key].order))
        return Course(recipe, self._streams[key])

    def _split(self, settings: AnySettings, name: SplitName) -> Split:
        key = digest(name, settings.dataset, settings.data, settings.images.model_dump(), settings.augment.crop)
        if key not in self._splits:
            self._splits[key] = load_split(settings, name)
        return self._splits[key]
