from typing import TYPE_CHECKING, Annotated

from typer import Argument

from distcl.cli import options as shared
from distcl.cli.views.output import busy, make_table, out, show, show_json
from distcl.errors import InputError
from distcl.report.wording import counted, percent

if TYPE_CHECKING:
    from distcl.inference.evaluating import EvaluationResult

CONFUSIONS_SHOWN = 10


def evaluate(
    run: shared.Run,
    folder: Annotated[str, Argument(metavar="FOLDER", help="Labelled images, laid out as for train.")],
    unknown: shared.Unknown = None,
    layout: shared.Layout = None,
    trust_code: shared.TrustCode = False,
    as_json: shared.Json = False,
) -> None:
    """Score a finished run on labelled images: overall, by class, and its commonest confusions."""
    rate = shared.parse_rate(unknown)

    from distcl.inference.evaluating import evaluate_readable
    from distcl.inference.predicting import unreadable_message

    with busy("Evaluating"):
        result, problems = evaluate_readable(run, folder, layout or "auto", rate, trust_code)
    (show_json if as_json else _show)(result)
    if problems:
        raise InputError(unreadable_message(problems))


def _show(result: "EvaluationResult") -> None:
    rows = [(each.name, each.images, percent(each.accuracy)) for each in result.classes]
    out.print(make_table(["Class", "Images", "Accuracy"], rows))
    if result.confusions:
        show("\nThe commonest confusions", style="bold")
        confusions = [vars(each).values() for each in result.confusions[:CONFUSIONS_SHOWN]]
        out.print(make_table(["Class", "Taken for", "Images"], map(list, confusions), (0, 1)))
    if result.missing_classes:
        show("\nThe model lacks these classes, so the accuracy leaves them out", style="bold")
        missing = [(each.name, each.predicted, each.images) for each in result.missing_classes]
        out.print(make_table(["Class", "Mostly taken for", "Images"], missing, (0, 1)))
    show(f"\nAccuracy {percent(result.accuracy)}% on {counted(result.images, 'image')}.", style="bold")
    if result.trained_on:
        show(f"That leaves out the {result.trained_on:,} that it was trained on.")
    show(f"Mean over classes {percent(result.mean_class_accuracy)}%. Calibration error {result.calibration_error:.3f}.")
    if result.false_alarms is not None:
        found = "" if result.unknown_found is None else f", and {percent(result.unknown_found)}% of the missing ones'"
        show(f"It answers unknown for {percent(result.false_alarms)}% of the known classes' images{found}.")
