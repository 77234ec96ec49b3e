from typing import Annotated

from typer import Argument, Option

from distcl.cli import options as shared
from distcl.cli.views.output import busy, show_json
from distcl.cli.views.result import show_run
from distcl.errors import InputError


def rename(
    run: shared.Run,
    names: Annotated[list[str], Argument(metavar="OLD NEW...", help="A class's name and its new one, once or more.")],
    merge: Annotated[bool, Option("--merge", help="Make one class of those that end up with one name.")] = False,
    out: shared.Out = None,
    overwrite: shared.Overwrite = False,
    trust_code: shared.TrustCode = False,
    as_json: shared.Json = False,
) -> None:
    """Rename or merge classes, into a new run."""
    old, new = names[0::2], names[1::2]
    if len(old) != len(new) or len(set(old)) < len(old):
        raise InputError("rename takes pairs of an old and a new name, one for a class. Quote a name that has spaces.")

    from distcl import api

    with busy("Renaming"):
        pairs = dict(zip(old, new, strict=True))
        result = api.rename(run, pairs, merge=merge, out=out, overwrite=overwrite, trust_code=trust_code)
    (show_json if as_json else show_run)(result)


def remove(
    run: shared.Run,
    classes: Annotated[list[str], Argument(metavar="CLASS...")],
    out: shared.Out = None,
    overwrite: shared.Overwrite = False,
    trust_code: shared.TrustCode = False,
    as_json: shared.Json = False,
) -> None:
    """Remove classes and their kept images, into a new run."""
    from distcl import api

    with busy("Removing"):
        result = api.remove(run, classes, out=out, overwrite=overwrite, trust_code=trust_code)
    (show_json if as_json else show_run)(result)
