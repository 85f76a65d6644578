"""`gpusvm evaluate`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from gpusvm.cli import console
from gpusvm.cli.options import Data, Model, Reading, Running, flag
from gpusvm.cli.outputs import check_output, write_text


def evaluate(
    data: Data,
    model: Model,
    *,
    html: Annotated[Path | None, flag("--html", "FILE", "Also write one self-contained page, with plots.")] = None,
    reading: Reading,
    running: Running,
) -> None:
    """Measure a model on labelled rows that it wasn't trained on.

    \b
    Examples:
      gpusvm evaluate test.csv penguins.model --html report.html
      gpusvm evaluate --json test.txt train.txt.model
    """
    from sklearn.base import is_outlier_detector

    from gpusvm import evaluation
    from gpusvm.cli.labels import as_the_models
    from gpusvm.cli.models import ready_to_predict

    check_output(html, data, model)
    job = ready_to_predict(data, model, reading, running, needs_labels=True)
    y, mismatch = as_the_models(job.svm, job.y)
    if mismatch and not is_outlier_detector(job.svm):
        raise ValueError(mismatch)
    if not is_outlier_detector(job.svm) or y is None or set(y.tolist()) <= {-1, 1}:
        report = evaluation.evaluate(job.model, job.rows, y)
    else:
        console.notes(["A one-class model's labels are +1 (inlier) and -1 (outlier), so these are unused."], running)
        report = evaluation.evaluate(job.model, job.rows)
    if html:
        if not (plots := find_spec("matplotlib") is not None):
            console.tell("warning", 'The page has no plots. For them, run `pip install ".[plot]"` in a clone.')
        write_text(html, report.to_html(title=f"{model.name} on {Path(data).name}", plots=plots))
    console.result(str(report), report.to_dict(), running.as_json)
