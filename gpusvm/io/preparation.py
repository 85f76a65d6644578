"""Turns a table or a matrix into the numbers that an SVM is fitted on."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from gpusvm.estimators.stored_state import VERSION, require_known
from gpusvm.fitting.parameters import with_constructor
from gpusvm.io.data.dataset import MAX_COLUMNS, MAX_INDEX, MAX_LEVELS, FromIndexOne, FromIndexZero, listing
from gpusvm.io.data.fields import lookalikes
from gpusvm.messages import argument

DENSE_CELLS = 1 << 28  # 2 GiB of doubles
DENSE_WIDTH = 1000
DENSE_SHARE = 0.1
DROP_OPTION = "(" + argument("drop") + ")"
ARRAYS = ("fill", "center", "divisor")
# The stored form: each key's JSON types.
PARAMETERS: dict[str, Any] = {
    "scale": bool,
    "impute": bool,
    "one_hot": bool,
    "drop": list,
    "target": str | list | None,
    "zero_based": bool | None,
}
FITTED: dict[str, Any] = {
    "n_features_in": int,
    "numeric_columns": list | None,
    "levels": list,
    "n_missing": int,
    "dense": bool,
}


@with_constructor
class Preparation(TransformerMixin, BaseEstimator):
    """Imputation, scaling and one-hot encoding, as the first step of a pipeline that a model file can hold.

    A table may be from pandas, Polars or Arrow. Its columns are matched by name, and come out as the numeric columns
    followed by one column for each level of each text column. A matrix's columns are matched by position: narrower
    sparse rows are padded with zeros, and wider ones come out wider.

    Parameters
    ----------
    scale : bool
        Standardise numeric columns. Sparse columns are divided by their largest magnitude, which keeps zeros.
    impute : bool
        Replace a missing number by its column's median, and make missing text a level. If False, they are errors.
    one_hot : bool
        Encode text columns. If False, they are errors.
    drop : collection of str
        Columns of a DataFrame to leave out.
    target : str or list of str, optional
        The label column's name, or several, kept for reading test files.
    zero_based : bool, optional
        The training file's index base, kept for reading test files. By default it is the one that `read_data` found.

    Attributes
    ----------
    text_columns_ : list of str
        The columns that are one-hot encoded. Pass them to `read_data` for a test file.
    is_identity_ : bool
        Whether the training columns reach the SVM unchanged.
    """

    _learnt_base = None  # of the training rows, if `read_data` had to guess it

    scale: bool = True
    impute: bool = True
    one_hot: bool = True
    drop: Collection[str] = ()
    target: str | list[str] | None = None
    zero_based: bool | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = bool(self.impute)
        return tags

    @property
    def text_columns_(self) -> list[str]:
        return [name for name, _ in self._levels]

    @property
    def is_identity_(self) -> bool:
        return not (self.scale or self._levels or self._dropped() or self._n_missing)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the levels, medians and scales."""
        self._numeric_columns: list[str] | None = None
        self._levels: list[list[Any]] = []
        self._learnt_base = {FromIndexZero: 0, FromIndexOne: 1}.get(type(X))
        X = _in_pandas(X)
        if isinstance(X, pd.DataFrame):
            numbers: Any = self._fit_table(_named(X))
        elif self._dropped():
            raise ValueError("only a table's columns can be dropped by name")
        else:
            numbers = _matrix(X)
        n, width = numbers.shape
        self.n_features_in_ = X.shape[1] if isinstance(X, pd.DataFrame) else width
        self._fill = self._center = self._divisor = np.empty(0)
        self._n_missing = 0
        if sparse.issparse(numbers):
            self._dense = bool(width <= DENSE_WIDTH and DENSE_SHARE * n * width <= numbers.nnz)
            self._dense &= n * width <= DENSE_CELLS
            if self.scale:
                self._divisor = np.zeros(width)
                np.maximum.at(self._divisor, numbers.indices, np.abs(numbers.data))
                self._divisor[self._divisor == 0] = 1
            return self
        total = width + sum(len(levels) for _, levels in self._levels)
        few_levels = total <= DENSE_WIDTH and n * total <= DENSE_CELLS
        self._dense = bool(few_levels or total <= 2 * width)
        missing = np.isnan(numbers)
        self._n_missing = int(missing.sum())
        if self.impute:
            self._fill = np.array(
                [np.median(c[~m]) if not m.all() else 0 for c, m in zip(numbers.T, missing.T, strict=True)], float
            )
        numbers = self._filled(numbers)
        if self.scale:
            # In units of the largest magnitude, so that squares neither overflow nor vanish.
            unit = np.abs(numbers).max(axis=0)
            unit[unit == 0] = 1
            numbers = numbers / unit
            spread = numbers.std(axis=0, dtype=float)
            self._center = numbers.mean(axis=0, dtype=float) * unit
            self._divisor = np.where(spread > 1e-15, spread * unit, 1)
        return self

    def transform(self, X: Any) -> Any:
        """The prepared rows, as an array or a CSR matrix, or as the DataFrame that `set_output` asked for."""
        check_is_fitted(self, "n_features_in_")
        rows = self._transform(X)
        as_table = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        return rows.toarray() if sparse.issparse(rows) and as_table != "default" else rows

    def _transform(self, X: Any) -> Any:
        if self._numeric_columns is not None:
            return self._transform_table(_in_pandas(X), self._numeric_columns)
        X = _matrix(self._on_training_base(X))
        width = self.n_features_in_
        if not sparse.issparse(X):
            if X.shape[1] != width:
                raise ValueError(f"X has {X.shape[1]} features, but Preparation is expecting {width} features as input")
            X = self._scaled(self._filled(X))
            return X if self._dense else sparse.csr_matrix(X)
        X = sparse.csr_matrix((X.data, X.indices, X.indptr), shape=(X.shape[0], max(width, X.shape[1])))
        if len(self._center):
            known = self._scaled(X[:, :width].toarray())
            return known if X.shape[1] == width else sparse.hstack([sparse.csr_matrix(known), X[:, width:]], "csr")
        if len(self._divisor):
            X.data = X.data / np.where(X.indices < width, self._divisor.take(X.indices, mode="clip"), 1)
        fits = X.shape[1] <= max(width, 2 * DENSE_WIDTH) and X.shape[0] * X.shape[1] <= DENSE_CELLS
        return X.toarray() if self._dense and fits else X

    def _on_training_base(self, X: Any) -> Any:
        """A test file shows its base only if index 0 happens to occur in it."""
        base = self._learnt_base if self.zero_based is None else int(not self.zero_based)
        if base == 0 and isinstance(X, FromIndexOne):
            return sparse.csr_matrix((X.data, X.indices + 1, X.indptr), shape=(X.shape[0], X.shape[1] + 1))
        if base == 1 and isinstance(X, FromIndexZero):
            raise ValueError(
                "these rows have the index 0, which the training rows lacked; read both files with the same zero_based"
            )
        return X

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The prepared columns' names. A level of a text column is `column_level`, and a missing one `column_nan`."""
        check_is_fitted(self, "n_features_in_")
        given = None if input_features is None else list(map(str, input_features))
        if given is not None and len(given) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to {self.n_features_in_}, not {len(given)}")
        if self._numeric_columns is None:
            return np.array(given or [f"x{j}" for j in range(self.n_features_in_)], object)
        if given is not None and set(given) != set(self._table_columns()):
            raise ValueError(f"input_features should be the training columns, {listing(self._table_columns())}")
        hot = [f"{name}_{'nan' if level is None else level}" for name, levels in self._levels for level in levels]
        return np.array(self._numeric_columns + hot, object)

    def describe(self) -> list[str]:
        """What `transform` does, a sentence for each step."""
        check_is_fitted(self, "n_features_in_")
        steps = [f"Dropped {listing(self._dropped())}."] if self._dropped() else []
        if self._n_missing:
            steps.append(f"Replaced missing numbers by their column's median ({self._n_missing:,} in training).")
        if len(self._center):
            steps.append(f"Scaled the numeric columns ({len(self._center):,}) to mean 0 and standard deviation 1.")
        elif len(self._divisor):
            steps.append("Scaled each column to a largest magnitude of 1.")
        for name, levels in self._levels:
            shown = listing([level for level in levels if level is not None])
            steps.append(f"One-hot encoded {name!r}: {shown}{', and missing' if None in levels else ''}.")
        return steps

    def _get_state(self) -> dict[str, Any]:
        """The fitted preparation as JSON values and three arrays."""
        check_is_fitted(self, "n_features_in_")
        state = {key: bool(value) if isinstance(value, np.bool_) else value for key, value in self.get_params().items()}
        state |= {"drop": self._dropped(), "n_features_in": int(self.n_features_in_)}
        if self.zero_based is None and self._learnt_base is not None:
            state["zero_based"] = self._learnt_base == 0
        return state | {key: getattr(self, f"_{key}") for key in (*FITTED, *ARRAYS) if key not in state}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        """The preparation that `_get_state` described. Raises ValueError if the state isn't valid."""
        _check_state(state)
        self = cls(**{key: state[key] for key in PARAMETERS})
        self.drop = tuple(self.drop)
        for key in (*FITTED, *ARRAYS):
            setattr(self, f"{key}_" if key == "n_features_in" else f"_{key}", state[key])
        return self

    def __getstate__(self) -> dict[str, Any]:
        fitted = {key: vars(self)[f"_{key}"] for key in (*FITTED, *ARRAYS) if f"_{key}" in vars(self)}
        own = {key: value for key, value in vars(self).items() if key[1:] not in fitted}
        return {"version": VERSION, "own": own, "fitted": fitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "own" in state:  # The first release pickled the attributes themselves.
            require_known(state["version"])
            state = state["own"] | {f"_{key}": value for key, value in state["fitted"].items()}
        self.__dict__.update(state)

    def _dropped(self) -> list[str]:
        return [self.drop] if isinstance(self.drop, str) else [str(name) for name in self.drop]

    def _used_columns(self) -> list[str]:
        """Those of a table that `transform` reads."""
        return (self._numeric_columns or []) + self.text_columns_

    def _table_columns(self) -> list[str]:
        """The training table's, in no particular order. A matrix has none."""
        return [] if self._numeric_columns is None else self._used_columns() + self._dropped()

    def _fit_table(self, table: pd.DataFrame) -> np.ndarray:
        if unknown := [name for name in self._dropped() if name not in table]:
            raise ValueError(f"can't drop {listing(unknown)}: the columns are {listing(list(table), 20)}")
        table = table.drop(columns=self._dropped())
        if 0 in table.shape or table.shape[1] > MAX_COLUMNS:
            raise ValueError(f"a table needs rows and 1 to {MAX_COLUMNS:,} columns, but its shape is {table.shape}")
        self._numeric_columns = []
        for name, column in table.items():
            kind = pd.api.types.infer_dtype(column)
            numeric = kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty")
            if numeric:
                self._numeric_columns.append(name)
            elif not self.one_hot:
                raise ValueError(f"column {name!r} holds text; one-hot encode it, or drop it " + DROP_OPTION)
            else:
                codes, words = _words(column)
                if len(words) > MAX_LEVELS:
                    raise ValueError(
                        f"column {name!r} has {len(words):,} different texts, above the limit of {MAX_LEVELS:,}; "
                        "if it is an identifier, drop it " + DROP_OPTION
                    )
                if alike := lookalikes(set(words)):
                    message = f"Column {name!r} has similar spellings, which stay apart: {listing(sorted(alike))}."
                    warnings.warn(message, stacklevel=3)
                self._levels.append([name, sorted(set(words)) + [None] * bool((codes < 0).any())])
            if _is_identifier(name, column, numeric):
                message = f"Column {name!r} looks like an identifier, which can't help on new rows; drop it "
                warnings.warn(message + DROP_OPTION + ".", stacklevel=3)
        if sum(len(levels) for _, levels in self._levels) > 10 * MAX_COLUMNS:
            raise ValueError(
                f"the text columns have more than {10 * MAX_COLUMNS:,} levels in all; drop some " + DROP_OPTION
            )
        return _numbers(table, self._numeric_columns)

    def _transform_table(self, X: Any, numeric_columns: list[str]) -> Any:
        needed = self._used_columns()
        if not isinstance(X, pd.DataFrame):
            raise ValueError(f"the model was trained on a table, and needs one with the columns {listing(needed)}")
        table = _named(X)
        if absent := [name for name in needed if name not in table]:
            found = listing(list(table))
            raise ValueError(f"the data lacks columns that the model was trained on: {listing(absent)}; it has {found}")
        numbers = self._scaled(self._filled(_numbers(table, numeric_columns)))
        parts = [self._encoded(name, table[name], levels) for name, levels in self._levels]
        if self._dense:
            return np.hstack([numbers, *(part.toarray() for part in parts)])
        return sparse.hstack([sparse.csr_matrix(numbers), *parts], "csr")

    def _encoded(self, name: str, column: pd.Series, levels: list[str | None]) -> sparse.csr_matrix:
        codes, words = _words(column)
        if not self.impute and (codes < 0).any():
            raise ValueError(f"column {name!r} has missing values, and imputation is off")
        position = {level: j for j, level in enumerate(levels)}
        if unseen := [word for word in words if word not in position]:
            warnings.warn(
                f"Column {name!r} has values not seen in training, which count as no level: {listing(unseen)}.",
                stacklevel=2,
            )
        hot = np.array([position.get(word, -1) for word in [*words, None]])[codes]
        rows = np.flatnonzero(hot >= 0)
        return sparse.csr_matrix((np.ones(len(rows)), (rows, hot[rows])), shape=(len(column), len(levels)))

    def _filled(self, numbers: np.ndarray) -> np.ndarray:
        missing = np.isnan(numbers)
        if not missing.any():
            return numbers
        if not len(self._fill):
            j = int(missing.any(axis=0).argmax())
            name = self._numeric_columns[j] if self._numeric_columns else j
            raise ValueError(f"column {name!r} has missing values (NaN), and imputation is off")
        return np.where(missing, self._fill, numbers)

    def _scaled(self, numbers: np.ndarray) -> np.ndarray:
        if len(self._center):
            numbers = numbers - self._center
        return numbers / self._divisor if len(self._divisor) else numbers


def _in_pandas(X: Any) -> Any:
    return X.to_pandas() if hasattr(type(X), "to_pandas") else X


def _matrix(X: Any) -> Any:
    if sparse.issparse(X) and X.shape[-1] > MAX_INDEX + 1:
        raise ValueError(f"{X.shape[-1]:,} columns are above the limit of {MAX_INDEX:,}")
    finite = True if sparse.issparse(X) else "allow-nan"
    return check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=finite)


def _named(table: pd.DataFrame) -> pd.DataFrame:
    names = [str(name) for name in table.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"more than one column is named {listing(repeated)}")
    return table.set_axis(names, axis=1)


def _numbers(table: pd.DataFrame, names: list[str]) -> np.ndarray:
    numbers = np.empty((len(table), len(names)), order="F")
    for j, name in enumerate(names):
        column = table[name]
        numbers[:, j] = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        wrong = ~np.isfinite(numbers[:, j]) & column.notna().to_numpy()
        if wrong.any():
            row = wrong.argmax()
            raise ValueError(f"column {name!r} needs finite numbers, but row {row + 1} holds {str(column.iloc[row])!r}")
    return numbers


def _words(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's code (−1 if missing) and each code's text. Programs spell true and false in different cases."""
    codes, values = pd.factorize(column)
    words = [str(int(value) if isinstance(value, float) and value.is_integer() else value) for value in values]
    return codes, [word.lower() if word.lower() in ("true", "false") else word for word in words]


def _is_identifier(name: str, column: pd.Series, numeric: bool) -> bool:
    present = column.dropna()
    if len(present) < 10:
        return False
    if not numeric:
        return bool(present.nunique() > 0.9 * len(present))
    values = present.to_numpy(float)
    if not np.isfinite(values).all() or (values % 1).any() or not present.is_unique:
        return False
    # A fold of a cross-validation leaves gaps in a counter.
    return bool(np.ptp(values) < 2 * len(values) or re.search(r"(?i:(^|[\W_])(id|key|no|index))$|[a-z]I[dD]$", name))


def _check_state(state: Any) -> None:
    def require(valid: Any, key: str) -> None:
        if not valid:
            raise ValueError(f"the stored preparation has no valid {key!r}")

    def distinct(items: Any, kind: Any = str) -> bool:
        return isinstance(items, list) and all(isinstance(i, kind) for i in items) and len(set(items)) == len(items)

    require(isinstance(state, dict), "state")
    for key, kind in (PARAMETERS | FITTED | dict.fromkeys(ARRAYS, np.ndarray)).items():
        require(key in state and isinstance(state[key], kind), key)
    require(all(isinstance(name, str) for name in state["drop"]), "drop")
    require(0 < state["n_features_in"] <= MAX_INDEX + 1, "n_features_in")
    for pair in state["levels"]:
        require(isinstance(pair, list) and len(pair) == 2 and distinct(pair[1], str | None), "levels")
    names = state["numeric_columns"]
    require(names is not None or not state["levels"], "levels")
    require(distinct((names or []) + [name for name, _ in state["levels"]]), "numeric_columns")
    width = state["n_features_in"] if names is None else len(names)
    for key in ARRAYS:
        array = state[key]
        require(array.dtype.kind == "f" and array.shape in ((0,), (width,)) and np.isfinite(array).all(), key)
    require((state["divisor"] > 0).all() and len(state["divisor"]) == width * state["scale"], "divisor")
