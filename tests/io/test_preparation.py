"""Preparation's values, its checks and its stored form."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from gpusvm.io import Preparation

TABLE = pd.DataFrame({"c": ["b", "a", None, "a"], "w": [1, np.nan, 3, 8], "k": [0.1] * 4})
ROWS = sparse.csr_matrix([[2.0, 0, 0], [-4, 5, 0]])


def test_table_values():
    prepared = Preparation().fit_transform(TABLE)
    w = np.array([1, 3, 3, 8])
    np.testing.assert_allclose(prepared[:, :2], np.c_[(w - w.mean()) / w.std(), np.zeros(4)], atol=1e-14)
    assert prepared[:, 2:].tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1], [1, 0, 0]]


def test_columns_match_by_name():
    fitted = Preparation(drop=["k"]).fit(TABLE)
    np.testing.assert_array_equal(fitted.transform(TABLE[["w", "c"]].assign(z="x")), fitted.transform(TABLE))
    with pytest.raises(ValueError, match=r"lacks.*'w'"):
        fitted.transform(TABLE[["c"]])
    with pytest.raises(ValueError, match="row 1 holds 'x'"):
        fitted.transform(TABLE.assign(w="x"))
    with pytest.warns(UserWarning, match="'c'.*'new'"):
        assert not fitted.transform(TABLE.assign(c="new"))[:, 1:].any()


def test_booleans_match_their_text():
    fitted = Preparation().fit(pd.DataFrame({"b": [True, False]}))
    assert fitted.transform(pd.DataFrame({"b": ["TRUE", "false"]})).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"impute": False}, "'w' has missing"), ({"one_hot": False}, "'c' holds text"), ({"drop": ["z"]}, "drop 'z'")],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        Preparation(**options).fit(TABLE)


@pytest.mark.parametrize("values", [range(20), [f"r{i}" for i in range(20)]])
def test_identifier_is_named(values):
    with pytest.warns(UserWarning, match="'row' looks like an identifier") as caught:
        Preparation().fit(pd.DataFrame({"row": values, "price": np.arange(20) ** 3}))
    assert len(caught) == 1


def test_many_levels():
    assert sparse.issparse(Preparation().fit_transform(pd.DataFrame({"c": [f"r{i // 2}" for i in range(4000)]})))
    with pytest.raises(ValueError, match="limit of 10,000"):
        Preparation().fit(pd.DataFrame({"c": [f"r{i}" for i in range(10_001)]}))


def test_sparse_rows_of_any_width():
    fitted = Preparation().fit(ROWS)
    assert fitted.transform(ROWS).tolist() == [[0.5, 0, 0], [-1, 1, 0]]
    assert ROWS[0, 0] == 2
    assert fitted.transform(sparse.csr_matrix([[8.0]])).tolist() == [[2, 0, 0]]
    assert fitted.transform(sparse.csr_matrix([[8.0, 0, 3, 7]])).tolist() == [[2, 0, 3, 7]]
    assert sparse.issparse(fitted.transform(sparse.csr_matrix((1, 10**7))))
    assert sparse.issparse(Preparation().fit_transform(sparse.eye(50)))


def test_identity():
    assert Preparation(scale=False).fit(ROWS).is_identity_
    assert Preparation(scale=False).fit(TABLE[["k"]]).is_identity_
    assert not Preparation().fit(ROWS).is_identity_
    assert not any(Preparation(scale=False).fit(TABLE[[name]]).is_identity_ for name in "cw")


def test_in_cross_validation():
    table = pd.concat([TABLE] * 6)
    assert cross_val_score(make_pipeline(Preparation(), RidgeClassifier()), table, table["c"] == "a", cv=3).min() == 1


@pytest.mark.parametrize("X", [TABLE, TABLE[["c"]], ROWS, ROWS.toarray()])
@pytest.mark.parametrize("scale", [True, False])
def test_state_round_trip(X, scale):
    fitted = Preparation(scale=scale, target="y", zero_based=False).fit(X)
    state = {k: v if isinstance(v, np.ndarray) else json.loads(json.dumps(v)) for k, v in fitted._get_state().items()}
    loaded = Preparation._from_state(state)
    np.testing.assert_array_equal(loaded.transform(X), fitted.transform(X))
    assert (loaded.get_params(), loaded.describe()) == (fitted.get_params(), fitted.describe())


@pytest.mark.parametrize(
    "change",
    [{"divisor": np.zeros(2)}, {"center": np.ones(1)}, {"levels": [["c", [[]]]]}, {"numeric_columns": ["w", "w"]}],
)
def test_invalid_state(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        Preparation._from_state(Preparation().fit(TABLE)._get_state() | change)


def test_similar_levels_are_named():
    with pytest.warns(UserWarning, match="'Male', 'male'"):
        Preparation().fit(pd.DataFrame({"c": ["male", "female", "Male"]}))
