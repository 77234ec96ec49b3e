"""Shows the plan before training starts, and the estimate of a dry run."""

from typing import TYPE_CHECKING, Any

from distcl.cli.views.output import make_table, out, say, show_json
from distcl.cluster.compute import advice_on_workers, this_machine
from distcl.config.keys import Values
from distcl.config.presets import NAMED_DATASETS
from distcl.costs.disk_space import Storage, bytes_available, bytes_needed
from distcl.costs.dry_run import steps_by_task
from distcl.data.summary import IN_FULL, DataSummary
from distcl.errors import listed
from distcl.experiment.experiment import Experiment
from distcl.plugins.registry import short_name
from distcl.report.wording import counted, disk_size, duration, machine_time
from distcl.store.config_file import nested, to_yaml
from distcl.store.folder import Folder
from distcl.workflows.data_notes import note_on_data, summarise
from distcl.workflows.estimating import Load, estimate
from distcl.workflows.request import Request
from distcl.workflows.session import local_allocation

if TYPE_CHECKING:
    from distcl.workflows.comparing import Comparison
    from distcl.workflows.entrant import Entrant
    from distcl.workflows.tuning import Search

CLASSES_SHOWN = 200


def describe_plan(
    request: Request,
    experiments: list[Experiment],
    folder: Folder,
    jobs: int,
    single_job: bool = False,
    summary: DataSummary | None = None,
) -> dict[str, Any]:
    """`experiments` has one experiment of each method. Each line of text goes to stderr as it is known."""
    first = experiments[0]
    settings, stream = first.config.settings, first.stream
    names = [short_name(experiment.config.settings.method.name) for experiment in experiments]
    plan: dict[str, Any] = {
        "classes": len(stream.class_names),
        "tasks": len(stream.tasks),
        "training_images": sum(len(task.train_rows) for task in stream.tasks),
        "scored_images": sum(len(task.scored_rows) for task in stream.tasks),
        "steps": sum(sum(steps_by_task(experiment)) for experiment in experiments) // len(experiments),
    }
    preset_matters = not first.inherited and (settings.dataset in NAMED_DATASETS or plan["steps"])
    if preset_matters and (note := request.preset_note(settings.preset)):
        say(note, style="yellow")
    summary = summary or summarise(*experiments)
    plan["data"] = summary.as_json()
    note_on_data(summary)
    scored_on = "held-out training images" if stream.scored is stream.train else "test images"
    keeps_memory = any(experiment.config.method.keeps_memory for experiment in experiments)
    memory = f"memory {settings.memory}" if keeps_memory else "no memory"
    say(f"{', '.join(names)} on {settings.dataset}, preset {settings.preset}", style="bold")
    tasks = f"{counted(plan['classes'], 'class')} in {counted(plan['tasks'], 'task')}"
    say(f"  tasks      {tasks}, {memory}, " + (f"{plan['steps']:,} steps a run" if plan["steps"] else "no steps"))
    say(f"  images     {plan['training_images']:,} to train on, scored on {plan['scored_images']:,} {scored_on}")
    if settings.dataset not in NAMED_DATASETS:
        _describe_data(summary)
    return plan | _describe_resources(request, folder, jobs, single_job)


def _describe_data(summary: DataSummary) -> None:
    for index, (role, place) in enumerate(summary.splits.items()):
        say(f"  {'' if index else 'splits':9}  {role}: {place}")
    counts = [f"{name} {trained:,} + {scored:,}" for name, trained, scored in summary.classes]
    say(f"  classes    {listed(counts, CLASSES_SHOWN)} (images to train on + to score on)")
    if len(counts) > CLASSES_SHOWN:
        say(f"             {IN_FULL}")


def _describe_resources(request: Request, folder: Folder, jobs: int, single_job: bool) -> dict[str, Any]:
    allocation = local_allocation(request.compute, single_job)
    plan: dict[str, Any] = {"out": folder.location, "resources": allocation and allocation._asdict()}
    nodes = this_machine()
    if allocation is None:
        say(f"  resources  {counted(request.compute.workers, 'worker')} a run, at {request.compute.address}")
    else:
        plan["concurrency"] = min(jobs, allocation.jobs_that_fit(nodes), request.compute.concurrency or jobs)
        may_share = allocation.gpus and request.compute.may_share_gpus and jobs > plan["concurrency"]
        at_a_time = f", {plan['concurrency']} at a time" + (", or more if they can share a GPU" if may_share else "")
        say(f"  resources  {allocation}" + ("" if single_job else at_a_time))
    if not single_job and (advice := advice_on_workers(request.compute, nodes, jobs)):
        say(f"  warning    {advice}", style="yellow")
    say(f"  results    {folder}")
    return plan


def describe_disk(plan: dict[str, Any], storage: list[Storage], folder: Folder) -> dict[str, Any]:
    needed, available = bytes_needed(storage, plan.get("concurrency", 1)), bytes_available(folder)
    say(f"  disk       about {disk_size(needed)}")
    if available is not None and available < needed:
        advice = "Free some space, or choose another --out."
        say(f"  warning    The disk of {folder} has room for only {disk_size(available)}. {advice}", style="yellow")
    return {"disk_bytes": needed}


def describe_table(request: Request, comparison: "Comparison", chosen: list["Entrant"]) -> dict[str, Any]:
    assert comparison.layout
    runs, earlier = sum(len(each.seeds) for each in chosen), len(comparison.entrants) - len(chosen)
    trials = sum(each.search.preview.trial_count for each in chosen if each.search)
    streams = {each.experiment.stream: each.config.settings.dataset for each in chosen}
    for note in dict.fromkeys(note for each in streams.items() for note in DataSummary.of(*each).warnings()):
        say(note, style="yellow")
    say(comparison.layout["title"], style="bold")
    work = f"{counted(len(chosen), 'cell')} × {counted(comparison.layout['seeds'], 'seed')}"
    say(f"  work       {work}" + (f", after {trials} trials in all" if trials else ""))
    if earlier:
        say(f"  finished   {earlier} more from earlier launches")
    plan = {"cells": len(chosen), "runs": runs, "trials": trials}
    plan |= _describe_resources(request, comparison.folder, runs, single_job=False)
    return plan | describe_disk(plan, [each for entrant in chosen for each in entrant.storage()], comparison.folder)


def show_cells(entrants: list["Entrant"]) -> None:
    rows = []
    for each in entrants:
        settings, stream = each.config.settings, each.experiment.stream
        names = [each.name, short_name(settings.method.name), settings.dataset, settings.preset]
        memory = settings.memory if each.config.method.keeps_memory else "none"
        published = ", ".join(f"{figure:.2f}" for figure in each.cell["published"].values()) if each.cell else ""
        rows.append([*names, len(stream.order), len(stream.tasks), memory, settings.train.epochs, published])
    heading = ["Cell", "Method", "Data", "Preset", "Classes", "Tasks", "Memory", "Epochs", "Published"]
    out.print(make_table(heading, rows, text_columns=range(4)))


def describe_search(search: "Search") -> dict[str, Any]:
    preview, options = search.preview, search.options
    trials, tasks, trainings = preview.trial_count, preview.trials[0].run.tasks, preview.planned_trainings()
    keys = ", ".join(search.space.dimensions)
    if options.budget:
        is_known = preview.usage.tasks or isinstance(options.budget, int)
        say(f"  search     a race of {counted(trials, 'point')} over {keys}")
        say(f"  work       {f'up to {trainings} task trainings to go' if is_known else 'as much as the hours buy'}")
    else:
        say(f"  search     {trials} trials by {options.sampler_name} over {keys}")
        say(f"  work       {trainings} task trainings to go, for {trials} trials × {tasks} tasks")
    if len(seeds := search.space.seeds) > 1:
        say(f"  repeats    up to {preview.rerun_trainings()} more, to rank each by its mean over {len(seeds)} seeds")
    if extra := search.verdict_trainings():
        say(f"  verdict    up to {extra} more, on {options.verdict_seeds} fresh seeds. --no-verdict skips them")
    if options.hours:
        spent = f"of which {preview.usage.hours:.3g} are spent"
        say(f"  budget     {options.hours:g} GPU-hours (core-hours on a CPU), {spent}")
    return {"trials": trials, "task_trainings": trainings, "verdict_trainings": extra, "space": search.manifest.space}


def show_dry_run(
    request: Request,
    plan: dict[str, Any],
    loads: list[Load] | None,
    settings: Values,
    as_json: bool,
    price: float | None,
) -> None:
    """Without `loads`, nothing is timed."""
    plan["estimate"] = None if loads is None else show_estimate(request, plan, loads, price)
    if as_json:
        show_json({"settings": settings, "plan": plan})
    else:
        print(to_yaml(settings), end="")


def show_estimate(request: Request, plan: dict[str, Any], loads: list[Load], price: float | None) -> Values:
    concurrency = plan.get("concurrency", request.compute.concurrency or 1)
    measured = estimate(loads, request.compute, concurrency, single_job="trials" not in plan)
    hours = f"{measured.device_hours:.3g} {'core' if measured.device == 'CPU' else 'GPU'}-hours"
    caveat = f", not on the cluster, and for {concurrency} at a time" if request.compute.address else ""
    say(f"  estimate   {duration(measured.seconds)} and {hours}, measured on this machine's {measured.device}{caveat}")
    say(f"  cost       {machine_time(measured.machine_hours, price)}")
    return measured._asdict() | {"cost": None if price is None else price * measured.machine_hours}


def resolved(experiment: Experiment, as_json: bool) -> Values:
    """Only JSON fills in the numbers of classes and tasks. YAML may be saved as a config and used on other data."""
    return nested(experiment.config.values | (experiment.counts if as_json else {}))
