from typing import Annotated

from typer import Argument, Option

from distcl.cli.options import Json, Output, Run, TrustCode, grouped
from distcl.cli.views.output import busy
from distcl.cli.views.result import show_result
from distcl.errors import InputError


@grouped()
def rename(
    run: Run,
    names: Annotated[list[str], Argument(metavar="OLD NEW...", help="A class's name and its new one, once or more.")],
    output: Output,
    merge: Annotated[bool, Option("--merge", help="Make one class of those that end up with one name.")] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Rename or merge classes, into a new run."""
    old, new = names[0::2], names[1::2]
    if len(old) != len(new) or len(set(old)) < len(old):
        raise InputError("rename takes pairs of an old and a new name, one for a class. Quote a name that has spaces.")
    from distcl import api

    with busy("Renaming"):
        result = api.rename(run, dict(zip(old, new, strict=True)), merge=merge, trust_code=trust_code, **vars(output))
    show_result("run", result, as_json)


@grouped()
def remove(
    run: Run,
    classes: Annotated[list[str], Argument(metavar="CLASS...")],
    output: Output,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Remove classes and their kept images, into a new run."""
    from distcl import api

    with busy("Removing"):
        result = api.remove(run, classes, trust_code=trust_code, **vars(output))
    show_result("run", result, as_json)
