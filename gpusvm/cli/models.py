"""A model file of either format, and data made to fit it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.pipeline import Pipeline

import gpusvm
from gpusvm.backends.devices import choose_backend, expect_one_job
from gpusvm.backends.kernel import Term
from gpusvm.cli import console
from gpusvm.cli.data import having_columns, name_of, read, require_labels, target_of
from gpusvm.cli.options import STREAM, Reading, Running
from gpusvm.estimators.inputs import check_sign
from gpusvm.estimators.model import fitted_of
from gpusvm.estimators.threshold import Threshold, split_threshold
from gpusvm.io import Dataset, Preparation, read_libsvm_model
from gpusvm.io.layout import numbered
from gpusvm.io.libsvm_data import indicator_table
from gpusvm.io.libsvm_model import is_libsvm_model
from gpusvm.io.model_file import widened


class Loaded(NamedTuple):
    svm: Any
    steps: list[Any]  # the transformers before it
    is_libsvm: bool
    threshold: Threshold | None = None

    @property
    def columns(self) -> list[str]:
        """Those that the model reads by name."""
        if self.preparation:
            return [name for name in self.preparation._table_columns() if name not in self.preparation.drop]
        return list(getattr([*self.steps, self.svm][0], "feature_names_in_", []))

    @property
    def preparation(self) -> Any:
        return self.steps[0] if self.steps and isinstance(self.steps[0], Preparation) else None

    @property
    def target(self) -> Any:
        return getattr(self.preparation, "target", None)

    @property
    def zero_based(self) -> bool:
        return self.is_libsvm or bool(getattr(self.preparation, "zero_based", False))

    @property
    def header(self) -> bool | list[str] | None:
        """A table is expected as the training file was: with a header, or with numbered columns."""
        if not (names := self.preparation and self.preparation._table_columns()):
            return None
        names += np.atleast_1d(self.target or []).tolist()
        positions = numbered(len(names))
        return positions if set(names) == set(positions) else True


class PredictionInput(NamedTuple):
    svm: Any
    rows: Any
    y: Any
    target: Any  # a name, a list of them, or None
    is_libsvm: bool  # the data
    label_order: list[Any] | None
    threshold: Threshold | None
    kept: dict[str, list[Any]]  # columns that pass through
    has_libsvm_model: bool

    @property
    def model(self) -> Any:
        return self.threshold.applied_to(self.svm) if self.threshold else self.svm


def load_model(path: Path) -> Loaded:
    """In a model of LIBSVM's a column is its index, so that index 0 needs no guess."""
    if is_libsvm_model(path):
        return Loaded(read_libsvm_model(path, zero_based=True), [], True)
    model, threshold = split_threshold(gpusvm.load(path))
    *steps, svm = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    return Loaded(svm, steps, False, threshold)


def ready_to_predict(
    data: str, model: Path, reading: Reading, running: Running, needs_labels: bool = False, keep: Sequence[str] = ()
) -> PredictionInput:
    console.hear_library(running)
    loaded = load_model(model)
    expect_one_job()
    if running.device.startswith("cuda"):  # a GPU that was asked for must work
        choose_backend(running.device)
    svm = loaded.svm
    target = loaded.target if reading.target is None else reading.columns
    needs_labels &= not is_outlier_detector(svm)
    texts = [*loaded.preparation.text_columns_, *loaded.preparation.drop] if loaded.preparation else []
    if isinstance(getattr(svm, "classes_", [0])[0], str):
        texts += [str(name) for name in (target, loaded.target) if name]
    zero_based = loaded.zero_based and svm.kernel != "precomputed"
    options = {"zero_based": zero_based, "text_columns": texts, "for_prediction": not needs_labels}
    header = _header(data, loaded.header, reading.header)
    names = {word: [word, f"column {word}"] for word in keep}  # the second if the file has no header
    used = [*loaded.columns, *np.atleast_1d(target or []).astype(str)]
    options["verbatim_columns"] = unused = [name for both in names.values() for name in both if name not in used]
    if data == STREAM and loaded.columns and reading.format is None:
        options["format"] = "csv"
    dataset = read(data, reading, running, target=target, header=header, **options)
    data = name_of(data)
    kept = dict(_kept(data, dataset, both, target_of(dataset, target)) for both in names.values())
    if kept:
        dataset = dataset._replace(X=dataset.X.drop(columns=[name for name in kept if name in unused], errors="ignore"))
    target = None if isinstance(header, list) else target_of(dataset, target)
    if needs_labels:
        require_labels(data, dataset)
    if dataset.precomputed and svm.kernel != "precomputed":
        raise ValueError(
            f"The rows of {data} have the index 0, which those that {model} was trained on lacked. "
            "Add 1 to every index."
        )
    rows = dataset.X
    is_libsvm = dataset.zero_based is not None
    if loaded.is_libsvm and not is_libsvm:
        svm = read_libsvm_model(model)
        rows = rows if sp.issparse(rows) else np.asarray(rows, float)
        if rows.shape[1] != svm.n_features_in_:
            counts = f"{data} has {rows.shape[1]} columns and {model} uses {svm.n_features_in_}"
            console.tell("warning", f"{counts}. They are matched by position; name any label column with --target.")
    for step in loaded.steps:
        rows = step.transform(rows)
    if is_libsvm or loaded.is_libsvm:
        svm, rows = _same_width(svm, rows, data)
    if sp.issparse(rows) and svm.kernel == "precomputed":
        rows = rows.toarray()
    order = fitted_of(svm).tie_order
    label_order = None if order is None else svm.classes_[order].tolist()
    svm.set_params(device=running.device, n_jobs=running.threads)
    y = _for_each_label(svm, dataset.y) if is_libsvm else dataset.y
    return PredictionInput(svm, rows, y, target, is_libsvm, label_order, loaded.threshold, kept, loaded.is_libsvm)


def _for_each_label(svm: Any, y: Any) -> Any:
    """A LIBSVM file doesn't say how many labels there are, and all its rows may happen to have one."""
    count = fitted_of(svm).scheme.targets
    if y is None or count == 1 or not is_classifier(svm):
        return y
    if y.ndim == 1:
        y = indicator_table(np.arange(y.size), y, y.size)
    if y[:, count:].any():
        raise ValueError(f"The data has the label {y.shape[1] - 1}, but the model's labels end at {count - 1}.")
    return np.pad(y[:, :count], [(0, 0), (0, max(count - y.shape[1], 0))])


def _kept(data: str, dataset: Dataset, names: list[str], target: Any) -> tuple[str, list[Any]]:
    columns = list(getattr(dataset.X, "columns", []))
    if found := [name for name in names if name in columns]:
        cells = dataset.X[found[0]].astype(object).where(dataset.X[found[0]].notna(), "").tolist()
        return found[0], [int(x) if isinstance(x, float) and x.is_integer() and abs(x) < 1e15 else x for x in cells]
    if target in names and dataset.y is not None:
        return target, dataset.y.tolist()
    raise ValueError(f"{data} has no column {names[0]!r} to keep. {having_columns(columns)}")


def _header(data: str, expected: bool | list[str] | None, given: bool | None) -> bool | list[str] | None:
    if expected is True and given is False:
        raise ValueError(f"The model finds its columns by name, so {data} needs a header.")
    return expected if expected and not given else given


def _same_width(svm: Any, rows: Any, data: str) -> tuple[Any, Any]:
    """LIBSVM's files don't say their width: what one side lacks is 0."""
    if svm.kernel == "precomputed" and rows.shape[1] < (needed := svm.support_.max(initial=0) + 1):
        raise ValueError(f"The model needs kernel values up to index {needed}, but {data} ends at {rows.shape[1]}.")
    width = svm.n_features_in_
    if rows.shape[1] == width:
        return svm, rows
    rows = sp.csr_array(rows if sp.issparse(rows) else np.asarray(rows, float))
    if rows.shape[1] > width:  # only the norm of the rest counts, so one column stands for it
        check_sign(rows, (kernel := fitted_of(svm).kernel).kind)
        power = 2 if kernel.description.term == Term.PRODUCT else 1
        rest = abs(rows[:, width:]).power(power).sum(axis=1) ** (1 / power)
        return widened(svm, width + 1), sp.hstack([rows[:, :width], sp.csr_array(rest[:, None])], "csr")
    rows.resize(rows.shape[0], width)
    return svm, rows
