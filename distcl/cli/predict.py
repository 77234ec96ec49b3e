from typing import Annotated

from typer import Argument, Option

from distcl.cli import options as shared
from distcl.cli.output import make_table, out, show_json
from distcl.errors import InputError
from distcl.report.escaping import printable, to_csv


def predict(
    run: Annotated[str, Argument(metavar="RUN", help="A finished run's folder or URI.")],
    images: Annotated[list[str], Argument(metavar="IMAGE_OR_FOLDER...")],
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    trust_code: shared.TrustCode = False,
    as_json: shared.Json = False,
) -> None:
    """Label images with a finished run."""
    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")

    from distcl.api.predicting import load, unreadable_message

    predictions, problems = load(run, trust_code=trust_code)._predict(images)
    heading = ["path", "label", "confidence"]
    if as_json:
        show_json(predictions)
    elif as_csv:
        rows = [[printable(each.path or ""), printable(each.label), each.confidence] for each in predictions]
        print(to_csv([heading, *rows]), end="")
    else:
        out.print(
            make_table(heading, [[each.path, each.label, f"{each.confidence:.3f}"] for each in predictions], (0, 1))
        )
    if problems:  # after the rest, which one bad file should not cost
        raise InputError(unreadable_message(problems))
