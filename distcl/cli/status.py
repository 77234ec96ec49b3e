from typing import Annotated

from typer import Argument

from distcl.cli import options as shared
from distcl.cli.output import show, show_json
from distcl.cli.result_view import show_comparison, show_run, show_study
from distcl.store.folder import Folder


def status(
    source: Annotated[str, Argument(metavar="DIR", help="The folder or URI of a study, run or comparison.")],
    as_json: shared.Json = False,
) -> None:
    """Show a study, run or comparison, finished or not. It needs no Ray."""
    from distcl.report.comparison import read_comparison
    from distcl.store.driver_lock import is_live
    from distcl.store.file_names import RESULT
    from distcl.store.manifest import read_manifest
    from distcl.store.result import read_result
    from distcl.store.state_store import StateStore

    folder = Folder(source)
    manifest = read_manifest(folder, "study", "run", "comparison")
    kind = manifest.kind
    if kind == "study":
        from distcl.search.results import read_study

        study = read_study(folder)
        return show_json(study) if as_json else show_study(study)
    if folder.read(RESULT) is not None:
        if kind == "run":
            return (show_json if as_json else show_run)(read_result(folder))
        return (show_json if as_json else show_comparison)(read_comparison(folder))
    runs = [folder] if kind == "run" else [folder / name for name in manifest.runs]
    done = sum(len(StateStore(run).scored_keys()) for run in runs)
    tasks = manifest.counts.get("task trainings") or len(runs) * manifest.counts["scenario.tasks"]
    live = is_live(folder)
    if as_json:
        return show_json({"out": folder.location, "tasks_trained": done, "tasks": tasks, "live": live})
    show(f"The {kind} has learnt {done} of {tasks} tasks. " + ("It is running." if live else "Its command resumes it."))
