"""Chooses what one round of a race trains.

A race starts many points, takes the more promising ones further and finishes a few. Its new points lie near the best
ones so far. Once no other point has a chance, the finalists run on further seeds.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distcl.search.near_start import far_from, next_to, within
from distcl.search.score_model import AGAINST_FORGETTING, ScoreModel
from distcl.search.space import Point


class Pace(NamedTuple):
    """How a stage gets its part of the budget."""

    share: float
    until: float
    """It has had all of it when this share of the budget is spent."""
    power: float
    """Above 1, it gets most of it late, when there are better points to choose from."""


PACES = (Pace(0.5, 0.8, 1), Pace(0.25, 0.9, 1.2), Pace(0.25, 1, 2))
"""For the first stage, the second and the last."""
OPTIMISM = 0.5
OPTIMISM_IN_DRAWING = 1.5
"""On average, a point counts as this many standard deviations better than expected."""
HOPELESS = 3
"""A point that is more standard deviations than this behind the leader gets no more training."""
PARENTS = 3
"""New points are drawn next to this many of the best ones."""
DRAWS = 60
"""Each new point is the most promising of so many. With more, a round's points would be alike, and at the extremes."""
FAR_SHARE = 0.2
"""Once there are results, this share of the draws still lies around the start, and not next to a parent."""
PAIRED_SHARE = 0.6
"""This share of the draws next to a parent changes only the method's and the memory's settings. Such a point trains its
first task as its parent did, so the two compare with less noise."""
TRIES = 5
"""Up to this many points are offered for each one that is needed, since some will be known or impossible."""


@dataclass(eq=False)
class Contender:
    """A point with its latest run, as a round sees it."""

    point: Point
    keys: Sequence[str]
    """Of that run's states."""
    seed: int = 0
    """How many runs came before it."""
    tasks: int = 0
    """How far it has been let go."""
    is_free: bool = True
    """False if its results are still to come, or it has had all its seeds."""

    @property
    def is_new(self) -> bool:
        return self.tasks == self.seed == 0


@dataclass
class Round:
    contenders: list[Contender]
    """Those that have been started and have not failed, and any listed points that have not been started."""
    model: ScoreModel
    paid: dict[str, int]
    """For each state that has been trained or soon will be, its task."""
    left: float
    """Task trainings."""
    margin: float
    """Above 1 if `left` is an estimate."""
    ends: list[int]
    """The task at which each stage ends."""
    rng: np.random.Generator
    room: int
    """How many more points may be started."""
    admit: Callable[[Point], Contender | None] | None
    """For a point that is new and can be trained. There is none if all points are listed."""

    def __post_init__(self) -> None:
        self._means, self._deviations = self.model.predict([each.point for each in self.contenders])
        self._leading_mean = max(self._means[[not each.is_new for each in self.contenders]], default=0)
        self._spent = Counter(bisect_left(self.ends, task) for task in self.paid.values())

    def choose(self, size: float, is_all_seen: bool) -> dict[Contender, int]:
        """How far to take which runs, for about `size` task trainings."""
        held_back = self.ends[-1] - self.ends[0]  # to finish the eventual leader
        queues, plan, before = self._queues(size), dict[Contender, int](), len(self.paid)
        while len(self.paid) - before < size and (step := self._next_step(queues, self.left / self.margin - held_back)):
            plan[step[0]] = self._pay(*step)
        return plan or (self._finish_leader() if is_all_seen else {})

    def _next_step(self, queues: list[Iterator[Contender]], most: float) -> tuple[Contender, int] | None:
        """From the stage that is furthest behind its pace. The queue after the last stage's is for further seeds."""
        if most < 1:
            return None
        total, paces = len(self.paid) + self.left, [*PACES[: len(self.ends) - 1], PACES[-1]]
        progress, shares = (len(self.paid) + 1) / total, sum(pace.share for pace in paces)
        due = [total * pace.share / shares * min(1, progress / pace.until) ** pace.power for pace in paces]
        behind = np.array(due) - [self._spent[stage] for stage in range(len(due))] - np.diff([0, *self.ends])
        for stage in [*np.argsort(-behind, stable=True), len(due)]:
            until = self.ends[min(stage, len(due) - 1)]
            contender = next(queues[stage], None) if stage or self.room > 0 else None
            if contender and self._cost(contender, until) <= most:
                return contender, until
        return None

    def _queues(self, size: float) -> list[Iterator[Contender]]:
        hopes = self._hopes(self._means, self._deviations)
        hopeful = [self.contenders[i] for i in np.argsort(-hopes, stable=True) if hopes[i] > -np.inf]
        queues: list[list[Contender]] = [[] for _ in range(len(self.ends) + 1)]
        are_finalists = len(hopeful) > 1 and all(each.seed or (each.is_new and self.room < 1) for each in hopeful)
        for each in hopeful:
            if each.is_free and (are_finalists or not each.seed):
                queues[-1 if each.seed else bisect_right(self.ends, each.tasks)].append(each)
        if not self.paid and queues[0]:  # begin as near to the starting settings as the space allows
            start, *others = self.model.positions.of([{}, *(each.point for each in queues[0])])
            queues[0].insert(0, queues[0].pop(int(np.linalg.norm(others - start, axis=1).argmin())))

        def first_stage() -> Iterator[Contender]:
            yield from queues[0]
            if self.admit:
                yield from filter(None, map(self.admit, self._new_points(math.ceil(size))))

        return [first_stage(), *map(iter, queues[1:])]

    def _hopes(self, means: np.ndarray, deviations: np.ndarray, optimism: float = OPTIMISM) -> np.ndarray:
        """Chance spreads a round's choices over the points that may be the best."""
        hopes = means + deviations * optimism * self.rng.uniform(0.5, 1.5, len(means))
        return np.where(means + HOPELESS * deviations >= self._leading_mean, hopes, -np.inf)

    def _new_points(self, count: int) -> Iterator[Point]:
        space, start, rng = self.model.positions.space, self.model.positions.start, self.rng
        origin = within(space, start)
        parents = [within(space, start | self.contenders[i].point) for i in np.argsort(-self._means)[:PARENTS]]
        paired = [key for key in space.varied if key.startswith(AGAINST_FORGETTING)] or space.varied

        def draw() -> Point:
            if not (parents and self.model.has_results) or rng.random() < FAR_SHARE:
                return far_from(origin, space, rng)
            keys = paired if rng.random() < PAIRED_SHARE else space.varied
            return next_to(parents[rng.integers(len(parents))], keys, space, rng)

        for _ in range(TRIES * count):
            points = [draw() for _ in range(DRAWS)]
            hopes = self._hopes(*self.model.predict(points), OPTIMISM_IN_DRAWING)
            if hopes.max() > -np.inf:
                yield points[hopes.argmax()]

    def _finish_leader(self) -> dict[Contender, int]:
        """The best point that can still be finished, unless it is hopeless."""
        last, has_winner = self.ends[-1], any(each.seed for each in self.contenders)
        hopes = self._hopes(self._means, self._deviations)
        for index in np.argsort(-self._means, stable=True):
            each = self.contenders[index]
            is_worth_it = hopes[index] > -np.inf or not has_winner
            if is_worth_it and not each.seed and (each.tasks or self.room > 0) and self._cost(each, last) <= self.left:
                return {each: self._pay(each, last)}
        return {}

    def _cost(self, contender: Contender, until: int) -> int:
        return sum(key not in self.paid for key in contender.keys[:until])

    def _pay(self, contender: Contender, until: int) -> int:
        self.left -= (cost := self._cost(contender, until))
        self.room -= contender.is_new
        self._spent[self.ends.index(until)] += cost
        self.paid |= {key: task for task, key in enumerate(contender.keys[:until], 1)}
        return until
