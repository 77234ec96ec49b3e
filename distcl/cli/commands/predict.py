from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from distcl.cli import options as shared
from distcl.cli.views.output import make_table, out, show_json
from distcl.errors import InputError
from distcl.report.escaping import to_csv

if TYPE_CHECKING:
    from distcl.inference.predicting import Prediction


def predict(
    run: shared.Run,
    images: Annotated[list[str], Argument(metavar="IMAGE_OR_FOLDER...")],
    top: Annotated[int | None, Option(metavar="K", help="Also give the K likeliest classes.")] = None,
    unknown: shared.Unknown = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    trust_code: shared.TrustCode = False,
    as_json: shared.Json = False,
) -> None:
    """Label images with a finished run."""
    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")
    rate = shared.parse_rate(unknown)

    from distcl.inference.predicting import load, unreadable_message

    predictions, problems = load(run, trust_code=trust_code)._predict(images, 1 if top is None else top, rate)
    keys = ["path", "label", "confidence", *(["familiarity"] if unknown else [])]
    if as_json:
        show_json([{key: getattr(each, key) for key in [*keys, *(["top"] if top else [])]} for each in predictions])
    else:
        _show_rows(predictions, keys, len(predictions[0].top) if top and predictions else 0, as_csv)
    if problems:  # after the rest, which one bad file should not cost
        raise InputError(unreadable_message(problems))


def _show_rows(predictions: list["Prediction"], keys: list[str], ranks: int, as_csv: bool) -> None:
    heading = [*keys, *(f"{key}_{rank + 1}" for rank in range(ranks) for key in ("label", "confidence"))]
    rows = [
        [*(getattr(each, key) for key in keys), *(cell for guess in each.top[:ranks] for cell in vars(guess).values())]
        for each in predictions
    ]
    if as_csv:
        return print(to_csv([heading, *rows]), end="")
    cells = [[f"{cell:.3f}" if isinstance(cell, float) else cell or "(unknown)" for cell in row] for row in rows]
    out.print(
        make_table(heading, cells, [index for index, key in enumerate(heading) if key.startswith(("path", "label"))])
    )
