"""`gpusvm evaluate`."""

from pathlib import Path
from typing import Annotated

from gpusvm.cli import console
from gpusvm.cli.options import Data, Html, Model, Positive, Reading, Running, SampleWeight, flag
from gpusvm.cli.outputs import check_output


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
