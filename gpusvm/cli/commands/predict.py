"""`gpusvm predict` and `gpusvm evaluate`, which apply a model to data."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from gpusvm.cli import console
from gpusvm.cli.options import STREAM, Data, Html, Model, Positive, Reading, Running, SampleWeight, flag, switch
from gpusvm.cli.outputs import check_output, format_suffix, write_text

DELIMITERS = {".csv": ",", ".tsv": "\t"}
OTHER_FORMATS = ".feather", ".json", ".npy", ".npz", ".xls", ".xlsx", ".zip", ".zst"  # in which text would be misread


def predict(
    data: Data,
    model: Model,
    out: Annotated[Path | None, Argument(metavar="OUT", help="Where to write. Standard output by default.")] = None,
    *,
    probability: Annotated[int, switch("-b --probability", "Give probabilities too.")] = 0,
    scores: Annotated[bool, flag("--scores", None, "Give the decision values too.")] = False,
    keep: Annotated[
        list[str] | None, flag("--keep", "COLUMN", "Copy a table's column, such as an id. Repeat it.")
    ] = None,
    reading: Reading,
    running: Running,
) -> None:
    """Predict each row of DATA. It takes svm-predict's flags.

    LIBSVM data gets svm-predict's layout, unless OUT ends in .csv, .tsv or .parquet. Other data gets CSV.

    \b
    Examples:
      gpusvm predict new.csv penguins.model predictions.csv
      gpusvm predict --scores --keep id - penguins.model < new.csv
      gpusvm predict -b 1 test.txt train.txt.model out.txt
    """
    from sklearn.base import is_outlier_detector

    from gpusvm.cli import labels
    from gpusvm.cli.models import ready_to_predict
    from gpusvm.cli.predicting import agreement, estimates, predictions
    from gpusvm.fitting.model import fitted_of

    out = None if str(out) == STREAM else out
    check_output(out, data, model)
    suffix = format_suffix(out) if out else ""
    if out and (suffix in OTHER_FORMATS or suffix == ".parquet" != out.suffix.lower()):
        raise ValueError(f"Predictions can't be written as {out.name}. Use .csv, .tsv, .parquet or .txt.")
    job = ready_to_predict(data, model, reading, running, keep=keep or ())
    found = predictions.predicted(job.svm, job.rows, bool(probability), likeliest=job.loaded.is_libsvm)
    if job.loaded.threshold:
        found = found._replace(values=job.model.predict(job.rows))
    if scores:
        found = predictions.with_scores(found, job.svm, job.rows)
    y, mismatch = labels.as_the_models(job.svm, job.y, job.is_libsvm)
    if mismatch:
        console.tell("warning", mismatch)
    elif is_outlier_detector(job.svm) and not fitted_of(job.svm).anomaly_label and labels.is_zero_or_one(job.y):
        console.notes(["Took the label 1 for an anomaly, and 0 for a normal row."], running)
    text, fields = agreement.with_labels(job.svm, y, found.values)
    if probability and found.probabilities is None:  # a regression
        if (scale := estimates.stored(job.svm, estimates.SCALE)) is None:
            console.tell("warning", "-b 1 has no effect: the model has no error scale. Train it with -b 1.")
        else:
            text = (estimates.error_model(scale) + text).strip()
            fields = fields | {"sigma": scale.squeeze()}
    if out:
        if suffix == ".parquet":
            predictions.write_parquet(out, _columns(found, job))
        else:
            write_text(out, _layout(found, job, DELIMITERS.get(suffix)))
        console.result("" if running.quiet else text, fields, running.as_json)
    elif running.as_json:
        extra = {"predictions": found.values, "classes": found.classes, "probabilities": found.probabilities}
        if scores:
            extra["scores"] = found.scores.squeeze(axis=1) if found.scores.shape[1] == 1 else found.scores
        console.result("", fields | extra | ({"kept": job.kept} if keep else {}), True)
    else:
        console.result(_layout(found, job, None).removesuffix("\n"), {}, False)
        if text and not running.quiet:
            print(text, file=sys.stderr)


def _columns(found: Any, job: Any) -> Any:
    """Under the label column's name, a one-class model's −1 and +1 would be misread unless the labels are those too."""
    from gpusvm.cli.predicting import predictions
    from gpusvm.fitting.model import fitted_of

    if fitted_of(job.svm).anomaly_label in (None, "-1"):
        return predictions.as_columns(found, job.target or "prediction", job.kept)
    return predictions.as_columns(predictions.as_flags(found), "anomaly", job.kept)


def _layout(found: Any, job: Any, delimiter: str | None) -> str:
    """A `delimiter` asks for a table."""
    from gpusvm.cli.predicting import predictions
    from gpusvm.fitting.model import fitted_of

    if job.is_libsvm and found.is_numeric and not delimiter:
        return predictions.as_libsvm(found, fitted_of(job.svm).tie_order)
    text, changed = predictions.as_csv(_columns(found, job), delimiter or ",")
    if changed:
        console.tell(
            "warning",
            f"An apostrophe was put before text that a spreadsheet would take for a formula, in {changed:,} of the "
            "cells. To keep the text as it is, give an OUT that ends in .parquet.",
        )
    return text


def evaluate(
    data: Data,
    model: Model,
    *,
    html: Html = None,
    importance: Annotated[
        bool, flag("--importance", None, "Measure how much the model depends on each column.")
    ] = False,
    positive: Positive = None,
    sample_weight: SampleWeight = None,
    reading: Reading,
    running: Running,
) -> None:
    """Measure a model on labelled rows that it wasn't trained on.

    \b
    Examples:
      gpusvm evaluate test.csv penguins.model --html report.html
      gpusvm evaluate --positive fraud --importance test.csv fraud.model
      gpusvm evaluate --json test.txt train.txt.model
    """
    from gpusvm.cli.models import ready_to_predict
    from gpusvm.cli.predicting.report import report_on, write_page

    check_output(html, data, model)
    job = ready_to_predict(data, model, reading, running, needs_labels=True, sample_weight=sample_weight)
    report = report_on(job, positive, importance, running)
    if html:
        write_page(html, report, f"{model.name} on {Path(data).name}")
    console.result(str(report), report.to_dict(), running.as_json)
