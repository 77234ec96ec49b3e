"""What a point of a space trains: its own settings without those that cannot act, and those that follow from them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

from distcl.config.keys import Json, Values, short_key, short_value
from distcl.costs.kept_bytes import Keeping
from distcl.errors import InputError
from distcl.experiment.experiment import Experiment, Experiments
from distcl.experiment.inactive import inactive_in
from distcl.experiment.resolved_config import ResolvedConfig, as_layer, resolve
from distcl.hashing import digest
from distcl.search.space import MEMORY_LIMITS, Point, Space

MOST_SETTINGS_IN_A_CONDITION = 2
"""As train.nesterov acts only with one optimiser, and with momentum."""


def describe(point: Point) -> str:
    return " ".join(f"{short_key(key)}={short_value(value)}" for key, value in point.items())


class Points:
    def __init__(self, start: ResolvedConfig, space: Space, experiments: Experiments, tasks: int | None = None) -> None:
        """`tasks` is how many a trial learns, if not all."""
        self.start, self.space, self.experiments, self.tasks = start, space, experiments, tasks
        self.impossible: dict[str, str] = {}
        """The points that `admit` has left out, in words, each with the cause."""
        self._experiments: dict[str, Experiment] = {}
        self._keepings: dict[str, Keeping] = {}
        self._backbones: dict[Json, Values] = {}

    def experiment_of(self, point: Point) -> Experiment:
        if (name := digest(point)) not in self._experiments:
            self._experiments[name] = self.experiments.for_search(
                self.start.changed(as_layer(point, self.space.origin))
            )
        return self._experiments[name]

    def name_of(self, point: Point) -> str:
        """The same for points with the same settings."""
        return digest(self.experiment_of(point).config.values)

    def admit(self, drawn: Point, stored: Collection[str] = ()) -> Point | None:
        """The point to train for one that a sampler drew, or None if it cannot be trained.

        `stored` has the names of a study's trials, which go on as they began.
        """
        try:
            point = self._completed(drawn)
            return point if stored and self.name_of(point) in stored else self._without_inactive(point)
        except InputError as error:
            self.impossible[describe(drawn)] = str(error)
            return None

    def contains(self, point: Point) -> bool:
        """Whether it lies in the space, and so also agrees with each setting that is now fixed."""
        experiment = self.experiment_of(point)
        values = experiment.config.values
        searched = {key: point.get(key, values[key]) for key in self.space.dimensions}
        outside = {key for key, value in searched.items() if not self.space.allows(key, value)}
        if outside and not outside <= inactive_in(experiment, self.tasks).keys():
            return False
        with suppress(InputError):
            expected = self._completed(searched)
            others = (point.keys() | expected.keys()) - searched.keys()
            return all(values[key] == expected.get(key, self.start.values[key]) for key in others)
        return False

    def corners(self, most_changes: int = MOST_SETTINGS_IN_A_CONDITION) -> Iterator[Experiment]:
        """Enough experiments to tell whether a setting acts at any point."""
        for point in self.space.corners(most_changes):
            with suppress(InputError):
                yield self.experiment_of(self._with_backbones_defaults(point))

    @cached_property
    def kept_bytes(self) -> int:
        """Of the starting settings, after the last task."""
        experiment = self.experiment_of({})
        return self._keeping(experiment).with_exemplars(_exemplars(experiment))["total"]

    def _completed(self, point: Point) -> Point:
        point = self._with_backbones_defaults(point)
        return self._within_kept_bytes(point) if self.space.holds_kept_bytes else point

    def _without_inactive(self, point: Point) -> Point:
        """One at a time, since of two settings each may be what switches the other off."""
        inactive = inactive_in(self.experiment_of(point), self.tasks)
        for key in [key for key in self.space.dimensions if key in inactive]:
            if key in inactive:
                without = {other: value for other, value in point.items() if other != key}
                with suppress(InputError):
                    if key in (then := inactive_in(self.experiment_of(without), self.tasks)):
                        point, inactive = without, then
        return point

    def _with_backbones_defaults(self, point: Point) -> Point:
        """Each network gets its own preprocessing and rates, except where the user has chosen others."""
        if "model.backbone" not in point:
            return point
        values = self.start.values
        old, new = (self._defaults_of(each["model.backbone"]) for each in (values, point))
        defaults = {key: value for key, value in new.items() if value != old[key] == values[key]}
        chosen = {*point, *self.space.fixed}
        if "train.epochs" in chosen or values["train.epochs"] != old["train.epochs"]:
            chosen.add("train.min_steps")  # the network's least number of steps must not overrule the user's epochs
        return point | {key: value for key, value in defaults.items() if key not in chosen}

    def _defaults_of(self, backbone: Json) -> Values:
        if backbone not in self._backbones:
            names = {key: self.start.values[key] for key in ("dataset", "preset", "method.name", "model.pretrained")}
            layer = as_layer(names | {"model.backbone": backbone}, self.space.origin)
            self._backbones[backbone] = resolve({}, layer, "small").values
        return self._backbones[backbone]

    def _within_kept_bytes(self, point: Point) -> Point:
        """A point pays with exemplars for whatever else it keeps."""
        experiment = self.experiment_of(point)
        keeping, classes = self._keeping(experiment), len(experiment.stream.order)
        if (kept := keeping.with_exemplars(_exemplars(experiment))["total"]) <= self.kept_bytes:
            return point
        exemplars = keeping.exemplars_within(self.kept_bytes)
        if self.space.fixed & MEMORY_LIMITS or not classes <= exemplars < _exemplars(experiment):
            raise InputError(
                f"It keeps {kept:,} bytes, and the starting settings {self.kept_bytes:,}. "
                "A space with `hold_kept_bytes: false` allows that."
            )
        per_class = experiment.config.settings.memory.per_class
        return point | ({"memory.per_class": exemplars // classes} if per_class else {"memory.size": exemplars})

    def _keeping(self, experiment: Experiment) -> Keeping:
        """Counting builds the network. In a built-in method, a weight matters to the count only by being 0 or not."""
        config = experiment.config
        sizing = {
            key: value for key, value in config.values.items() if key.startswith(("method.", "model.", "images."))
        }
        if config.code is None:
            sizing |= {
                k: bool(each) for k, each in sizing.items() if k.startswith("method.") and isinstance(each, float)
            }
        if (name := digest(sizing)) not in self._keepings:
            self._keepings[name] = Keeping.of(experiment)
        return self._keepings[name]


def _exemplars(experiment: Experiment) -> int:
    """How many there are at the end. A quota for each class leaves a remainder unused."""
    memory, stream = experiment.config.settings.memory, experiment.stream
    capacity = memory.capacity(classes := len(stream.order)) * experiment.config.method.keeps_memory
    capacity -= 0 if memory.policy in ("reservoir", "own") else capacity % classes
    return min(capacity, sum(len(task.train_rows) for task in stream.tasks))
