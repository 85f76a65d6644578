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
from gpusvm.cli.data import column_for, name_of, read, require_labels, row_weights, target_of
from gpusvm.cli.options import STREAM, Reading, Running, name_or_position
from gpusvm.estimators.threshold import Threshold, split_threshold, steps_of
from gpusvm.fitting.inputs import check_sign
from gpusvm.fitting.model import fitted_of
from gpusvm.io import Preparation, read_libsvm_model, write_libsvm_model
from gpusvm.io.data.layout import numbered
from gpusvm.io.data.libsvm_data import indicator_table
from gpusvm.io.models.libsvm_model import is_libsvm_model
from gpusvm.io.models.model_file import with_width


class Loaded(NamedTuple):
    svm: Any
    steps: list[Any]  # the transformers before it
    is_libsvm: bool
    threshold: Threshold | None = None
    names: Sequence[str] = ()  # of a Pipeline's steps

    @property
    def columns(self) -> list[str]:
        """Those that the model reads by name."""
        if self.preparation:
            return self.preparation._used_columns()
        return list(getattr([*self.steps, self.svm][0], "feature_names_in_", []))

    @property
    def prepared_columns(self) -> Any:
        """The names of those that reach the SVM, or None. A scaler keeps the columns as they are."""
        if not self.columns:
            return None
        return self.preparation.get_feature_names_out() if self.preparation else self.columns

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
    kept: dict[str, list[Any]]  # columns that pass through
    loaded: Loaded  # as the file has it; `svm` may be wider
    weight: Any
    table: Any  # the rows before the steps, if they are a table
    zero_based: bool

    @property
    def model(self) -> Any:
        threshold = self.loaded.threshold
        return threshold.applied_to(self.svm) if threshold else self.svm


def load_model(path: Path) -> Loaded:
    """In a model of LIBSVM's a column is its index, so that index 0 needs no guess."""
    if is_libsvm_model(path):
        return Loaded(read_libsvm_model(path, zero_based=True), [], True)
    model, threshold = split_threshold(gpusvm.load(path))
    *steps, svm = [step for _, step in steps_of(model)]
    return Loaded(svm, steps, False, threshold, list(getattr(model, "named_steps", ())))


def save_like(loaded: Loaded, svm: Any, path: Path, zero_based: bool) -> None:
    """Save the loaded model with another estimator. `zero_based` says how that has read a model of LIBSVM's."""
    if loaded.is_libsvm:
        return write_libsvm_model(svm, path, zero_based=zero_based)
    svm = with_width(svm, loaded.svm.n_features_in_)
    model = Pipeline(list(zip(loaded.names, [*loaded.steps, svm], strict=True))) if loaded.names else svm
    gpusvm.save(loaded.threshold.applied_to(model) if loaded.threshold else model, path)


def ready_to_predict(
    data: str,
    model: Path,
    reading: Reading,
    running: Running,
    needs_labels: bool = False,
    keep: Sequence[str] = (),
    sample_weight: str | None = None,
) -> PredictionInput:
    console.hear_library(running)
    loaded = load_model(model)
    expect_one_job()
    if running.device.startswith("cuda"):  # a GPU that was asked for must work
        choose_backend(running.device)
    svm = loaded.svm
    target = loaded.target if reading.target is None else reading.columns
    needs_labels &= not is_outlier_detector(svm)
    texts = list(loaded.preparation.text_columns_) if loaded.preparation else []
    if isinstance(getattr(svm, "classes_", [0])[0], str):
        texts += [str(name) for name in (target, loaded.target) if name]
    zero_based = loaded.zero_based and svm.kernel != "precomputed"
    options = {"zero_based": zero_based, "text_columns": texts, "for_prediction": not needs_labels}
    header = _header(data, loaded.header, reading.header)
    if data == STREAM and loaded.columns and reading.format is None:
        options["format"] = "csv"
    options |= _columns_to_read(loaded, target, keep, sample_weight, needs_labels)
    dataset = read(data, reading, running, target=target, header=header, **options)
    data = name_of(data)
    lacks_one = isinstance(header, list) and len(dataset.X.attrs["columns"]) == len(header) - 1 > len(loaded.columns)
    if lacks_one and (name := fitted_of(svm).weight_column) is not None:
        raise ValueError(
            f"The rows of {data} have one field fewer than the training rows, which could be the label or the weight "
            f"({name}). Give all the columns, or only those that the model uses."
        )
    kept = dict(_kept(dataset.X[column_for(data, dataset.X, word, "--keep")]) for word in keep)
    weight = None
    unused = list(kept)
    if sample_weight:
        unused.append(column_for(data, dataset.X, sample_weight, "--sample-weight"))
        weight = row_weights(data, dataset.X[unused[-1]])
    if hasattr(dataset.X, "columns"):
        dataset = dataset._replace(X=_inputs(dataset.X, loaded, unused))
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
    svm.set_params(device=running.device, n_jobs=running.threads)
    table = dataset.X if hasattr(dataset.X, "columns") else None
    y = _for_each_label(svm, dataset.y) if is_libsvm else dataset.y
    return PredictionInput(svm, rows, y, target, is_libsvm, kept, loaded, weight, table, zero_based)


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


def _columns_to_read(
    loaded: Loaded, target: Any, keep: Sequence[str], weight: str | None, needs_labels: bool
) -> dict[str, Any]:
    """Options for `read_data`, under which a column that nothing needs is no obstacle."""
    if not loaded.columns:
        return {"verbatim_columns": [*keep, *(f"column {word}" for word in keep)]}
    used = loaded.columns + (target[1:] if isinstance(target, list) and needs_labels else [])
    return {"used_columns": [*used, name_or_position(weight), f"column {weight}"] if weight else used}


def _inputs(table: Any, loaded: Loaded, unused: list[str]) -> Any:
    """The columns for the model. If some are missing, it gets them all, for its error to list."""
    if not (needed := set(loaded.columns)):
        return table.drop(columns=unused)
    if not needed <= set(table):
        return table
    return table[[name for name in table if name in needed] if loaded.preparation else loaded.columns]


def _kept(column: Any) -> tuple[str, list[Any]]:
    cells = column.astype(object).where(column.notna(), "").tolist()
    return column.name, [int(x) if isinstance(x, float) and x.is_integer() and abs(x) < 1e15 else x for x in cells]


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
        return with_width(svm, width + 1), sp.hstack([rows[:, :width], sp.csr_array(rest[:, None])], "csr")
    rows.resize(rows.shape[0], width)
    return svm, rows
