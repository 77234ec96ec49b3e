from typing import TYPE_CHECKING

from distcl.cli import options as shared
from distcl.cli.views.output import say, show, show_json
from distcl.cli.views.result import show_result
from distcl.store.file_names import RESULT
from distcl.store.folder import Folder

if TYPE_CHECKING:
    from distcl.store.manifest import Manifest


def status(source: shared.Results, as_json: shared.Json = False) -> None:
    """Show a study, run or comparison, finished or not. It needs no Ray."""
    from distcl.report.comparison import read_comparison
    from distcl.store.manifest import read_manifest
    from distcl.store.result import read_result

    folder = Folder(source)
    manifest = read_manifest(folder, "study", "run", "comparison")
    kind = manifest.kind
    if kind == "study":
        from distcl.search.results import read_study

        return show_result(kind, read_study(folder), as_json)
    if folder.read(RESULT) is not None:
        return show_result(kind, read_result(folder) if kind == "run" else read_comparison(folder), as_json)
    _show_unfinished(folder, manifest, as_json)


def _show_unfinished(folder: Folder, manifest: "Manifest", as_json: bool) -> None:
    from distcl.store.driver_lock import is_live
    from distcl.store.run_failure import RunFailure
    from distcl.store.state_store import StateStore

    runs = [folder] if manifest.kind == "run" else [folder / name for name in manifest.runs]
    if manifest.kind == "run":  # an extension has no scores of its own for most of its parent's tasks
        done = max((scores.tasks for scores in StateStore(folder).all_scores()), default=0)
    else:
        done = sum(len(StateStore(run).scored_keys()) for run in runs)
    tasks = manifest.counts.get("task trainings") or len(runs) * manifest.counts["scenario.tasks"]
    live, failure = is_live(folder), RunFailure.read(folder)
    if done >= tasks and not live:
        say(f"{RESULT} in {folder} is missing, although every task is learnt.", style="yellow")
    if as_json:
        progress = {"out": folder.location, "tasks_trained": done, "tasks": tasks, "live": live}
        return show_json(progress | ({"failure": failure} if failure else {}))
    learnt = f"The {manifest.kind} has learnt {done} of {tasks} tasks"
    if failure is None:
        return show(f"{learnt}. " + ("It is running." if live else "Its command resumes it."))
    diverged = failure.kind == "diverged"
    show(f"{learnt}, and {'diverged' if diverged else 'failed'} in task {failure.task}. {failure.reason}", style="red")
    if failure.last_state:
        show(f"Its last good state is {folder / failure.last_state}")
    show("The same settings would diverge again." if diverged else "Its command tries again.")
