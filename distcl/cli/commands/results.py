"""The commands that read a folder of results."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from distcl.cli.options import Json, Results, TrustCode
from distcl.cli.views.output import command_line, refuse_to_replace, say, show_json, write_file
from distcl.cli.views.result import progress_line, show_result, show_unfinished
from distcl.errors import DistclError, InputError
from distcl.store.checksums import HTML_COMMENT, with_last_line_checksum
from distcl.store.folder import Folder
from distcl.store.formats import REPORT, RESULT

if TYPE_CHECKING:
    from distcl.store.manifest import Manifest

WATCH_SECONDS = 2


def status(
    source: Results,
    watch: Annotated[bool, Option("--watch", help="While it runs, follow it, with a search's time left.")] = False,
    as_json: Json = False,
) -> None:
    """Show a study, run or comparison, finished or not. It needs no Ray."""
    from distcl.report.comparison import read_comparison
    from distcl.store.manifest import read_manifest
    from distcl.store.result import read_result

    folder = Folder(source)
    manifest = read_manifest(folder, "study", "run", "comparison")
    if watch:
        _follow(folder, manifest)
    kind = manifest.kind
    if kind == "study":
        from distcl.search.results import read_study

        return show_result(kind, read_study(folder), as_json)
    if folder.read(RESULT) is not None:
        return show_result(kind, read_result(folder) if kind == "run" else read_comparison(folder), as_json)
    show_unfinished(folder, manifest, as_json)


def _follow(folder: Folder, manifest: "Manifest") -> None:
    from distcl.store.driver_lock import is_live

    said = ""
    while is_live(folder):
        if (line := progress_line(folder, manifest)) != said:
            say(said := line)
        time.sleep(WATCH_SECONDS * (10 if folder.remote else 1))  # a bucket charges for each request


def report(
    source: Results,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Default: report.html in DIR, or here for a URI.")
    ] = None,
    photos: Annotated[bool, Option("--photos", help="Show exemplars of your own images.")] = False,
    paths: Annotated[bool, Option("--paths", help="Show whole paths, and not only their last names.")] = False,
) -> None:
    """Write a self-contained HTML report."""
    from distcl.report.page import render_page

    folder = Folder(source)
    page = render_page(folder, photos, paths)
    if output is None:
        refuse_to_replace(output := Path("." if folder.remote else str(folder), REPORT))
    write_file(output, with_last_line_checksum(f"{page}\n".encode(), HTML_COMMENT))


def export(
    source: Annotated[str, Argument(metavar="STUDY_OR_RUN", help="A folder or URI.")],
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE", help="Default: stdout. FILE.csv implies --csv. For a run, FILE.onnx."),
    ] = None,
    top: Annotated[int, Option(metavar="K", help="The K best: FILE, then FILE-2 and so on.")] = 1,
    as_csv: Annotated[bool, Option("--csv", help="All trials, as CSV.")] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Write a study's best config or all its trials, or a run's model as ONNX."""
    from distcl.report.trials import KEEP_STARTING_SETTINGS, trials_csv
    from distcl.search.export import best_configs
    from distcl.search.results import read_study
    from distcl.store.config_file import to_yaml
    from distcl.store.manifest import read_manifest

    if top < 1:
        raise InputError(f"--top must be at least 1, not {top}.")
    folder = Folder(source)
    manifest = read_manifest(folder, "study", "run")
    as_onnx = output is not None and output.suffix.lower() == ".onnx"
    if manifest.kind == "run":
        if not (output and as_onnx) or top > 1 or as_csv or as_json:
            raise InputError(f"{folder} is a run, whose model is exported with -o FILE.onnx and no other option.")
        return _export_model(source, output, trust_code)
    if as_onnx:
        raise InputError(f"{folder} is a study, which has no model. Export its config, and train that first.")
    study = read_study(folder)
    if as_csv or (output and output.suffix.lower() == ".csv"):
        if top > 1 or as_json:
            raise InputError("A CSV export holds all trials, so it takes neither --top nor --json.")
        table = trials_csv(study)
        return write_file(output, table.encode()) if output else print(table, end="")
    configs = best_configs(manifest, study, top)
    if not configs:
        raise DistclError(f"No trial in {folder} is complete, so there is nothing to export.")
    if study.live or study.waiting or any(trial.state == "running" for trial in study.trials):
        say("The search has not finished. This is its best so far.", style="yellow")
    if study.verdict:
        say(study.verdict.statement, style="" if study.verdict.shown else "yellow")
    if study.keeps_starting_settings:
        say(KEEP_STARTING_SETTINGS, style="bold")
    if len(configs) < top:
        say(f"Only {len(configs)} of the trials are complete.", style="yellow")
    if output:
        others = [output.with_stem(f"{output.stem}-{rank}") for rank in range(2, len(configs) + 1)]
        for path in others:
            refuse_to_replace(path)
        for path, config in zip([output, *others], configs, strict=True):
            write_file(path, with_last_line_checksum(to_yaml(config).encode()))
        say(f"Next: {command_line('train', '--config', output)}", style="bold")
    if as_json:
        show_json(configs if top > 1 else configs[0])
    elif not output:
        print("---\n".join(map(to_yaml, configs)), end="")


def _export_model(source: str, output: Path, trust_code: bool) -> None:
    from distcl.inference.finished_run import FinishedRun
    from distcl.inference.onnx_export import onnx_model

    content, difference = onnx_model(FinishedRun.open(source, trust_code))
    write_file(output, content)
    say(f"onnxruntime's probabilities match PyTorch's to {difference:.1g}.")
