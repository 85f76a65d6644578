"""`gpusvm evaluate`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from gpusvm.cli import console
from gpusvm.cli.options import Data, Model, Positive, Reading, Running, SampleWeight, flag
from gpusvm.cli.outputs import check_output, write_text


def evaluate(
    data: Data,
    model: Model,
    *,
    html: Annotated[Path | None, flag("--html", "FILE", "Also write one self-contained page, with plots.")] = None,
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
    from gpusvm.cli.report import report_on

    check_output(html, data, model)
    job = ready_to_predict(data, model, reading, running, needs_labels=True, sample_weight=sample_weight)
    report = report_on(job, positive, importance, running)
    if html:
        if not (plots := find_spec("matplotlib") is not None):
            console.tell("warning", 'The page has no plots. For them, run `pip install ".[plot]"` in a clone.')
        write_text(html, report.to_html(title=f"{model.name} on {Path(data).name}", plots=plots))
    console.result(str(report), report.to_dict(), running.as_json)
