"""Plans a table, or a part of one, as a comparison whose entrants are the table's cells."""

import os
import re
from dataclasses import replace

from distcl.config.keys import NON_RESULT_KEYS, Json
from distcl.config.table_file import Cell, TableFile
from distcl.errors import NOTES, DamagedFileError, InputError
from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import set_options
from distcl.hashing import digest
from distcl.report.comparison import TableCell, TableLayout
from distcl.store.claim import check_available, trained_manifest
from distcl.store.file_names import RESULT
from distcl.store.folder import Folder
from distcl.store.manifest import Manifest
from distcl.store.state_store import StateStore
from distcl.workflows.comparing import Comparison, seeds_from, stored_tables
from distcl.workflows.entrant import Entrant, run_name
from distcl.workflows.locating import HASH_LENGTH, default_root
from distcl.workflows.method_requests import stored_manifests
from distcl.workflows.request import Request
from distcl.workflows.resume_notes import note_remembered_settings
from distcl.workflows.session import local_allocation
from distcl.workflows.table_requests import Part, TableRequests
from distcl.workflows.unused_settings import refuse_unused


def plan_table(name: str, table: TableFile, request: Request, part: Part) -> tuple[Comparison, list[Entrant]]:
    """The comparison, and the entrants of the chosen part. Any others are finished cells from earlier launches."""
    local_allocation(request.compute, single_job=False)
    requests = TableRequests(table, request, part)
    selected, changes = requests.selected(), _changes(request, part)
    count = (1 if part.smoke else table.seeds) if part.seeds is None else part.seeds
    seeds_from(0, count)
    folder = Folder(os.fspath(request.out)) if request.out else default_root() / _default_name(table, changes)
    cells = _Cells(requests, folder)
    chosen, entrants = [], []
    for cell in requests.cells:
        if cell in selected:
            chosen.append(entrant := cells.plan(cell, count, request.overwrite))
            entrants.append(entrant)
        elif earlier := cells.finished(cell, max(count, table.seeds)):
            entrants.append(earlier)
    manifest = _manifest(entrants, ["reproduce", name, *changes, *_part_options(part)])
    overwrite = request.overwrite and len(selected) == len(requests.cells)
    check_available(folder, manifest, overwrite, stored_tables(folder))
    refuse_unused(request, [each for entrant in chosen for each in entrant.uses()], cells.stored)
    if len(selected) == len(requests.cells) and not changes:  # else a setting may be meant for what is not run
        for layer, variants in requests.layers():
            given_to = [each for each in chosen if each.cell and each.cell["variant"] in variants]
            refuse_unused(Request(assignments=layer), [use for each in given_to for use in each.uses()], cells.stored)
    layout = TableLayout(
        title=table.title or table.name,
        metrics=list(table.metrics),
        axes={axis: list(each.points) for axis, each in table.parsed_axes.items()},
        seeds=count,
        changes=changes,
    )
    return Comparison(entrants, folder, manifest, overwrite, layout), chosen


class _Cells:
    def __init__(self, requests: TableRequests, folder: Folder) -> None:
        self.requests, self.folder, self.experiments = requests, folder, Experiments()
        self.stored = stored_manifests(Request(out=folder.location, stored=trained_manifest(folder)))

    def plan(self, cell: Cell, count: int, overwrite: bool = False) -> Entrant:
        table, fresh = self.requests.table, replace(self.requests.request_of(cell), overwrite=overwrite)
        request, stored = fresh, None if overwrite else self.stored.get(cell.name)
        # A setting that the file no longer gives must not come back from the folder.
        if stored and fresh.given().keys() >= set(stored.overrides):
            request = replace(fresh, stored=stored)
        config, variant = request.resolve_for(self.experiments), table.variants[cell.variant]
        published = self.requests.published.get(cell.name, {})
        figures = {} if self.requests.part.smoke else published
        source = (variant.source or table.source) if figures else None
        place = TableCell(variant=cell.variant, labels=cell.labels, published=figures, source=source)
        seeds = seeds_from(config.settings.seed, count)
        entrant = Entrant(cell.name, request, config, seeds, self.folder, self.experiments, place)
        entrant.plan(self.requests.tuning_of(cell), table.beside(variant.space))
        if not self.requests.part.smoke:
            entrant.check_budget()
        if request.stored and not entrant.search:
            note_remembered_settings(self.folder / cell.name, config.values, fresh.resolve_for(self.experiments).values)
        return entrant

    def finished(self, cell: Cell, count: int) -> Entrant | None:
        """With the seeds that need no more training, if there are any."""
        if cell.name not in self.stored:
            return None
        try:
            entrant = self.plan(cell, count)
        except DamagedFileError:
            raise
        except InputError:
            name = self.folder / cell.name
            NOTES.warning(f"{name} is left out, since it has other settings than the table gives it now.")
            return None
        if entrant.search and entrant.search.preview.planned_trainings():
            return None
        tasks = len(entrant.experiment.keys)
        entrant.seeds = [seed for seed in entrant.seeds if _is_trained(self.folder / run_name(cell.name, seed), tasks)]
        return entrant if entrant.seeds else None


def _is_trained(run: Folder, tasks: int) -> bool:
    store = StateStore(run)
    if run.read(RESULT) is None and len(store.scored_keys()) < tasks:
        return False
    if not (has_state := bool(store.stored_keys())):
        NOTES.warning(f"{run} is left out, since its state is missing. Running its cell trains it again.")
    return has_state


def _changes(request: Request, part: Part) -> list[str]:
    """The options by which the command departs from the table's protocol."""
    ignored = NON_RESULT_KEYS - {"dataset", "preset"}
    values: dict[str, Json] = {k: e.value for k, e in sorted(request.overrides().items()) if k not in ignored}  # type: ignore[misc]
    return [*(["--smoke"] if part.smoke else []), *set_options(values)]


def _default_name(table: TableFile, changes: list[str]) -> str:
    return re.sub(r"[?#%]", "_", f"table-{table.name}") + (f"-{digest(changes)[:HASH_LENGTH]}" if changes else "")


def _part_options(part: Part) -> list[str]:
    options = [("--variants", part.variants), *(("--only", each) for each in part.only), ("--seeds", part.seeds)]
    return [str(word) for option in options if option[1] is not None for word in option]


def _manifest(entrants: list[Entrant], command: list[str]) -> Manifest:
    """Cells may be added and changed, so the folder itself fixes nothing. Each run has its own settings."""
    first = entrants[0]
    return Manifest(
        "comparison",
        {key: first.config.values[key] for key in ("dataset", "preset")},
        {"task trainings": sum(len(each.seeds) * len(each.experiment.stream.tasks) for each in entrants)},
        {"table": True},
        command,
        methods=list(dict.fromkeys(each.config.settings.method.name for each in entrants)),
        seeds=first.seeds,
        runs=[run_name(each.name, seed) for each in entrants for seed in each.seeds],
    )
