"""A trial is one point of a search with its runs. The study has a record of each."""

from dataclasses import dataclass

from optuna.trial import FrozenTrial, TrialState

from distcl.config.keys import Values
from distcl.metrics import LOG_LOSS, OBJECTIVES, Objective, Scores
from distcl.scheduling.events import Failure
from distcl.scheduling.planner import ScheduledRun
from distcl.search.intervals import effective_images, score_interval
from distcl.search.space import Point
from distcl.search.study import Study


def score_of(run: ScheduledRun, objective: Objective) -> float:
    return OBJECTIVES[objective](run.scores.matrix)


def images_of(run: ScheduledRun, objective: Objective) -> float:
    return effective_images(run.experiment.stream.scored_group_counts[: run.tasks], objective)


@dataclass(eq=False)
class Trial:
    point: Point
    runs: list[ScheduledRun]
    """On the search's seed, and then on any further ones."""
    competes: bool
    """Whether it lies in this launch's space, and so may win."""
    number: int = -1
    """Its number in the study. It is -1 until it is entered there, which a race does only when it starts it."""
    open: bool = True
    is_included: bool = False
    """Whether this launch may train it."""

    @property
    def run(self) -> ScheduledRun:
        return self.runs[0]

    def set_number(self, number: int) -> None:
        self.number, self.run.own_name = number, f"trial {number}"

    def restore(self, stored: FrozenTrial) -> None:
        outcome = stored.user_attrs.get("outcome", {})
        self.set_number(stored.number)
        self.open = not stored.state.is_finished()
        history = [{LOG_LOSS: each} for each in outcome.get("log_losses", [])]
        self.run.scores = Scores(outcome.get("matrix", []), history=history)
        if stored.state == TrialState.FAIL:
            self.run.failure = Failure(outcome["failure"], outcome["reason"])

    def record(self, study: Study, objective: Objective, spent: int | None, is_last_chance: bool) -> bool:
        """Returns whether the study has changed. `spent` is as in `TrialResult`.

        At its last chance, a trial that is not complete is recorded as pruned.
        """
        run = self.run
        if not self.open:
            if not (run.needs_job or (run.done and study.trial(self.number).state != TrialState.COMPLETE)):
                return False
            self.set_number(study.reopen(self.number))
            self.open = True
        if not (run.started or run.done or run.failure or is_last_chance):
            return False
        matrix, history = run.scores.matrix, run.scores.history
        curve = [OBJECTIVES[objective](matrix[:task]) for task in range(1, len(matrix) + 1)]
        outcome: Values = {"matrix": matrix, "log_losses": [task[LOG_LOSS] for task in history if LOG_LOSS in task]}
        if run.done:
            state = TrialState.COMPLETE
            outcome["images"] = sum(run.experiment.stream.scored_counts[: run.tasks])
            outcome["interval"] = score_interval(curve[-1], images_of(run, objective))
            outcome |= {"loss": history[-1].get("loss") if history else None, "spent": spent}
        elif run.failure:
            state = TrialState.FAIL
            outcome |= {"failure": run.failure.kind, "reason": run.failure.reason}
        elif is_last_chance:
            state = TrialState.PRUNED
        else:
            return study.advance(self.number, curve)
        study.finish(self.number, state, curve, outcome)
        self.open = False
        for note in ("seed_scores", "estimates", "verdict"):  # the top may have changed
            study.set_note(note, {})
        return True
