"""`distcl.extend`, `rename` and `remove`, which make a new run from a finished one."""

from collections.abc import Collection, Mapping

from distcl.api.data_notes import note_on_data
from distcl.api.editing import Edit
from distcl.api.extending import Extension, check_drop, check_max_drop
from distcl.api.request import Location, Request
from distcl.api.session import Session
from distcl.caller_state import caller_state_restored
from distcl.cluster.compute import make_compute
from distcl.config.settings import Layout
from distcl.methods.resolved_config import as_layer
from distcl.store.result import RunResult


def extend(
    run: Location,
    folder: Location,
    *,
    new_classes: str | Collection[str] = (),
    max_drop: float | None = None,
    config: Location | None = None,
    settings: Mapping[str, object] | None = None,
    layout: Layout | None = None,
    seed: int | None = None,
    out: Location | None = None,
    workers: int = 1,
    address: str | None = None,
    cpus_per_worker: float | None = None,
    gpus_per_worker: float | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> RunResult:
    """Learn a folder's images, of new classes or known ones. Past `max_drop` it raises, and keeps the new run."""
    check_max_drop(max_drop)
    compute = make_compute(workers, address, cpus_per_worker, gpus_per_worker)
    assignments = as_layer(settings or {}, "settings")
    request = Request(folder, None, None, config, assignments, None, seed, out, compute, overwrite, layout=layout)
    with caller_state_restored(), Session(compute) as session:
        extension = Extension.plan_from(run, request, trust_code, _names(new_classes))
        note_on_data(extension.data_summary())
        result = extension.run(session)
    check_drop(result, max_drop)
    return result


def rename(
    run: Location,
    names: Mapping[str, str],
    *,
    merge: bool = False,
    out: Location | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> RunResult:
    """`names` maps old names to new ones. With `merge`, classes that end up with one name become one class."""
    request = Request(out=out, overwrite=overwrite)
    with caller_state_restored(), Session(request.compute) as session:
        return Edit.renaming(run, names, merge, request, trust_code).run(session)


def remove(
    run: Location,
    classes: str | Collection[str],
    *,
    out: Location | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> RunResult:
    """The new run never predicts these classes, and holds none of their images."""
    request = Request(out=out, overwrite=overwrite)
    with caller_state_restored(), Session(request.compute) as session:
        return Edit.removing(run, _names(classes), request, trust_code).run(session)


def _names(given: str | Collection[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
