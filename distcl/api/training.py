"""Training one model on all training images, and testing it."""

from dataclasses import dataclass
from typing import Any

from distcl.api.estimating import Load
from distcl.api.request import Request, manifest_of
from distcl.api.session import Session, check_batch, local_allocation
from distcl.errors import DistclError
from distcl.methods.recipe import command_arguments
from distcl.storage import Folder
from distcl.training.course import Course, Courses
from distcl.training.dispatch import Planner, Work
from distcl.training.gallery import write_gallery
from distcl.training.keepsake import Keepsake
from distcl.training.output import check_compatible, claim
from distcl.training.result import RunResult
from distcl.training.state import State
from distcl.training.state_store import StateStore


@dataclass
class Run:
    course: Course
    folder: Folder
    manifest: dict[str, Any]

    @classmethod
    def plan(cls, request: Request) -> "Run":
        """Checks everything, and writes nothing."""
        local_allocation(request.compute, single_job=True)
        courses = Courses()
        course = courses.for_test(request.recipe_for(courses))
        check_batch(course, request.compute)
        manifest = _manifest(course)
        run = cls(course, request.folder(manifest), manifest)
        check_compatible(run.folder, manifest)
        return run

    @classmethod
    def inside(cls, folder: Folder, course: Course) -> "Run":
        return cls(course, folder, _manifest(course))

    def work(self, name: str) -> Work:
        tasks = len(self.course.keys)
        return Work(name, self.course, self.folder, tasks, until=tasks)

    def carry_out(self, session: Session, name: str = "run") -> RunResult:
        with claim(self.folder, self.manifest):
            work = self.work(name)
            session.carry_out(Planner([work]), single_job=True)
            if work.failure:
                raise DistclError(work.failure.reason)
            return self.conclude()

    def conclude(self) -> RunResult:
        content = StateStore(self.folder).read(self.course.keys[-1])
        state = State.from_bytes(content or b"", f"The last state in {self.folder}")
        Keepsake.of(self.course.stream, state.memory.rows).write(self.folder)
        write_gallery(self.folder, self.course.stream, state.memory.rows)
        result = self.result(state)
        result.write(self.folder)  # last: it marks the run finished
        return result

    def result(self, state: State) -> RunResult:
        stream = self.course.stream
        exemplars = stream.train.ids[state.memory.rows].tolist()
        facts: dict[str, Any] = {"classes": stream.class_names, "exemplars": exemplars, "state": self.course.keys[-1]}
        return RunResult(self.folder.location, **facts, **state.scores.summary())

    def loads(self) -> list[Load]:
        return [Load(self.course, 1, len(self.course.keys) - len(self.course.inherited) - 1)]


def _manifest(course: Course) -> dict[str, Any]:
    return manifest_of("run", course, {}) | {"command": ["train", *command_arguments(course.recipe)]}
