"""`gpusvm predict`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from gpusvm.cli import console
from gpusvm.cli.options import Data, Model, Reading, Running, switch
from gpusvm.cli.outputs import check_output, write_text


def predict(
    data: Data,
    model: Model,
    out: Annotated[Path | None, Argument(metavar="OUT", help="Where to write. Standard output by default.")] = None,
    *,
    probability: Annotated[int, switch("-b --probability", "Give probabilities, and the likeliest class.")] = 0,
    reading: Reading,
    running: Running,
) -> None:
    """Predict each row of DATA. It takes svm-predict's flags.

    LIBSVM data gets svm-predict's layout, unless OUT ends in .csv. Other data gets CSV.

    \b
    Examples:
      gpusvm predict new.csv penguins.model predictions.csv
      gpusvm predict -b 1 test.txt train.txt.model out.txt
    """
    from gpusvm.cli import agreement, labels, predictions
    from gpusvm.cli.models import ready_to_predict

    check_output(out, data, model)
    job = ready_to_predict(data, model, reading, running)
    found = predictions.predicted(job.svm, job.rows, bool(probability))
    y, mismatch = labels.as_the_models(job.svm, job.y)
    if mismatch:
        console.tell("warning", mismatch)
    text, fields = agreement.with_labels(job.svm, y, found.values)
    if job.is_libsvm and found.is_numeric and not (out and out.suffix.lower() == ".csv"):
        layout = predictions.as_libsvm(found, job.label_order)
    else:
        layout = predictions.as_csv(found, job.target or "prediction")
    if out:
        write_text(out, layout)
        console.result("" if running.quiet else text, fields, running.as_json)
    elif running.as_json:
        extra = {"predictions": found.values, "classes": found.classes, "probabilities": found.probabilities}
        console.result("", fields | extra, True)
    else:
        console.result(layout.removesuffix("\n"), {}, False)
        if text and not running.quiet:
            print(text, file=sys.stderr)
