"""Small models: vectors that are stored compactly, and `compress`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.datasets import dump_svmlight_file, make_classification, make_moons
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, compress
from gpusvm.compression.least_squares import LeastSquares, extend
from gpusvm.evaluation import choose_threshold
from gpusvm.fitting import packing
from gpusvm.io import Preparation, read_libsvm_model, write_libsvm_model, write_onnx_model
from gpusvm.storage.archive import read_archive, write_archive
from tests.commands import files, run  # noqa: F401
from tests.reference import dense

random = np.random.default_rng(0)
BITS = (random.random((300, 2048)) < 0.02).astype(float)
NOISE = random.normal(size=(300, 200))
# Each kind of rows, and the most bytes that a stored model may take for each of their values.
KINDS = {
    "bits": (BITS, 0.15),
    "sparse bits": (sp.csr_matrix(BITS), 0.1),
    "few numbers": (BITS * random.normal(size=BITS.shape), 0.3),
    "counts": (np.round(9 * NOISE), 1.3),
    "float32": (np.float32(NOISE), 4.3),
    "widened float32": (np.float32(NOISE).astype(float), 4.3),
    "one double": (np.r_[np.round(NOISE[1:]), [[1 + 1e-12] * 200]], 8.3),
}
ALL, CLASS = make_moons(9000, noise=0.35, random_state=0)
X, NEW = np.split(ALL, [3000])
y = CLASS[:3000]
THREE = y + (y & (X[:, 0] + 0.3 * random.normal(size=3000) > 1))
HEIGHTS = np.column_stack([np.sin(2 * X[:, 0]), X[:, 1] ** 2]) + 0.3 * random.normal(size=(3000, 2))


@pytest.mark.parametrize("kind", KINDS)
def test_vectors_are_kept_compactly_and_exactly(kind, monkeypatch):
    rows, most_bytes = KINDS[kind]
    model = SVC(device="cpu").fit(rows, np.arange(300) % 2)
    gpusvm.save(model, "model")
    assert max(Path("model").stat().st_size, len(pickle.dumps(model))) < most_bytes * np.prod(rows.shape)
    monkeypatch.setattr(packing, "FEWEST_VALUES", np.inf)
    expected = clone(model).fit(rows, np.arange(300) % 2).decision_function(rows)
    for copy in model, gpusvm.load("model", device="cpu"), pickle.loads(pickle.dumps(model)):
        assert type(copy.support_vectors_) is type(rows) and copy.support_vectors_.dtype == np.float64
        assert_array_equal(dense(copy.support_vectors_), dense(rows)[model.support_])
        assert_array_equal(copy.decision_function(rows), expected)


def test_packed_vectors_predict_on_every_device(device):
    rows = BITS[:40, :200] + np.eye(40, 200)
    model = SVC(device=device).fit(rows, np.arange(40) % 2)
    assert_allclose(model.decision_function(rows), model.to_sklearn().decision_function(rows), atol=1e-9)


def test_packed_vectors_that_point_outside_are_refused():
    gpusvm.save(SVC().fit(BITS, np.arange(300) % 2), "model")
    content = read_archive("model", "gpusvm model", 3)
    content["steps"][0]["vectors"]["columns"][5] = 2048
    write_archive("model", "gpusvm model", 3, content)
    with pytest.raises(ValueError, match="corrupt"):
        gpusvm.load("model")


def change(before, after, rows):
    old, new = (model.predict(rows).reshape(rows.shape[0], -1) for model in (before, after))
    return (
        np.mean((new - old) ** 2, axis=0) / old.var(axis=0) if is_regressor(before) else np.mean(new != old, axis=0)
    ).max()


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (SVC(), y),
        (NuSVC(kernel="laplacian"), y),
        (SVC(probability=True, random_state=0), THREE),
        (SVC(multi_class="ovr"), THREE),
        (SVC(kernel="poly", coef0=1), np.column_stack([y, THREE == 2])),
        (SVR(), HEIGHTS),
        (NuSVR(kernel="linear"), HEIGHTS[:, 0]),
        (OneClassSVM(nu=0.3), None),
    ],
    ids=lambda case: str(case) if hasattr(case, "fit") else "",
)
def test_the_error_holds_on_new_rows(model, target, layout):
    model = clone(model).fit(layout(X), target)
    before = pickle.dumps(model)
    small = compress(model, layout(X))
    assert small.support_.size < model.support_.size / 5 and pickle.dumps(model) == before
    assert max(small.compression_error_, change(model, small, layout(NEW))) <= 0.01
    assert np.isnan(small.kkt_gap_) and np.isnan(small.dual_objective_).all()
    assert_array_equal(dense(small.support_vectors_), X[small.support_])
    gpusvm.save(small, "small")
    assert gpusvm.load("small").compression_error_ == small.compression_error_
    assert not hasattr(small.fit(layout(X), target), "compression_error_")


def test_a_compressed_model_is_an_ordinary_one(device):
    model = SVC(probability=True, random_state=0).fit(X, THREE)
    small = compress(model, X)
    rows = NEW[:40]
    expected = small.predict_proba(rows)
    assert np.abs(expected - model.predict_proba(rows)).mean() < 0.02
    assert_allclose(small.set_params(device=device).predict_proba(rows), expected, atol=1e-7)
    write_libsvm_model(small, "small")
    assert_allclose(read_libsvm_model("small").predict_proba(rows), expected, atol=1e-7)
    assert_array_equal(small.to_sklearn().predict(rows), small.predict(rows))


def test_a_compressed_model_exports_to_onnx():
    import onnxruntime

    small = compress(SVC().fit(X, THREE), X)
    write_onnx_model(small, "small.onnx", double=True)
    assert_array_equal(onnxruntime.InferenceSession("small.onnx").run(None, {"X": NEW})[0], small.predict(NEW))


def test_a_pipeline_keeps_its_steps_and_its_threshold():
    table, new = (pd.DataFrame({"a": 100 * rows[:, 0], "b": rows[:, 1], "c": rows[:, 0] > 0}) for rows in (X, NEW))
    model = choose_threshold(
        make_pipeline(Preparation(), SVC()).fit(table, y), new, CLASS[3000:], "sensitivity", at_least=0.95
    )
    small = compress(model, table)
    assert small.threshold == model.threshold and max(small.compression_error_, change(model, small, new)) <= 0.01
    gpusvm.save(small, "small")
    assert_array_equal(gpusvm.load("small").predict(new), small.predict(new))
    assert gpusvm.load("small").compression_error_ == small.compression_error_


def test_a_pipeline_may_end_in_another():
    model = make_pipeline(StandardScaler(), make_pipeline(make_pipeline(MinMaxScaler(), SVC()))).fit(X, y)
    before = model[-1][-1][-1].support_.size
    small = compress(model, X)
    assert small[-1][-1][-1].support_.size < before / 5 and model[-1][-1][-1].support_.size == before
    assert change(model, small, NEW) <= 0.01


@pytest.mark.parametrize("kernel", ["precomputed", rbf_kernel])
def test_given_kernels(kernel):
    rows, new = (rbf_kernel(own, X) if kernel == "precomputed" else own for own in (X, NEW))
    model = SVC(kernel=kernel).fit(rows, y)
    small = compress(model, rows)
    assert small.support_.size < model.support_.size / 5 and change(model, small, new) <= 0.01


def test_a_size_in_place_of_an_error():
    model = SVC().fit(X, THREE)
    assert [compress(model, X, max_vectors=size).support_.size for size in (3, 25)] == [3, 25]
    assert compress(model, X, max_vectors=3).n_support_.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="3 classes needs a vector"):
        compress(model, X, max_vectors=2)
    with pytest.warns(UserWarning, match="kept whole.*no more than max_vectors"):
        compress(model, X, max_vectors=10_000)


@pytest.mark.parametrize(
    ("model", "rows"),
    [(SVR(gamma=2), random.normal(size=(600, 20))), (SVC(), X[:200])],
    ids=["lone vectors", "few rows"],
)
def test_where_nothing_can_go_the_model_stays_whole(model, rows):
    model.fit(rows, np.sign(rows[:, 0]) if is_regressor(model) else y[: len(rows)])
    with pytest.warns(UserWarning, match="kept whole.*max_error=0.01"):
        whole = compress(model, rows)
    assert whole is not model and (whole.compression_error_, whole.kkt_gap_) == (0, model.kkt_gap_)
    assert_array_equal(whole.dual_coef_, model.dual_coef_)


@pytest.mark.filterwarnings("ignore:The model is kept whole")
@pytest.mark.parametrize("columns", [8, 20])
def test_the_error_holds_where_each_training_row_has_a_peak_of_its_own(columns):
    rows, labels = make_classification(5000, columns, n_informative=6, n_redundant=0, flip_y=0.05, random_state=1)
    model = SVC(gamma=7 / columns, C=10).fit(rows[:1500], labels[:1500])
    assert change(model, compress(model, rows[:1500]), rows[1500:]) <= 0.01


@pytest.mark.filterwarnings("ignore:The model is kept whole")
def test_vectors_are_known_among_rows_that_were_rounded():
    rows, labels = make_classification(5000, 8, n_informative=6, n_redundant=0, flip_y=0.05, random_state=1)
    model = SVC(gamma=0.9, C=10).fit(rows[:800], labels[:800])
    assert change(model, compress(model, rows[:800].round(3)), rows[800:]) <= 0.01


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("distribution", "columns"), [("normal", 10), ("lognormal", 5)])
def test_the_error_of_a_polynomial_holds_at_the_outermost_rows(distribution, columns, seed):
    generator = np.random.default_rng(seed)
    rows = StandardScaler().fit_transform(getattr(generator, distribution)(size=(23_000, columns)))
    target = np.tanh(rows[:, 0]) + rows[:, 1] / 2 + np.sin(rows[:, 2]) + 0.3 * generator.normal(size=len(rows))
    model = SVR(kernel="poly", coef0=1).fit(rows[:3000], target[:3000])
    small = compress(model, rows[:3000])
    assert small.support_.size < model.support_.size / 5 and change(model, small, rows[3000:]) <= 0.01


def test_every_vector_may_be_among_the_rows_that_measure_the_error():
    rows = np.random.default_rng(0).integers(3, size=(3000, 2)).astype(float)
    model = SVR(kernel="poly").fit(rows, rows.prod(axis=1) + HEIGHTS[:, 0])
    small = compress(model, rows)
    assert small.support_.size < 10 and change(model, small, rows) <= 0.01


def test_a_rare_class_survives():
    rows, labels = make_classification(
        30_000, 8, n_informative=5, weights=[0.995], flip_y=0, class_sep=1.5, random_state=2
    )
    model = SVC().fit(rows[:6000], labels[:6000])
    small = compress(model, rows[:6000])
    flagged = rows[6000:][model.predict(rows[6000:]) == 1]
    assert small.support_.size < model.support_.size / 2 and small.predict(flagged).mean() > 0.8


def test_a_far_row_stays_an_outlier():
    small = compress(OneClassSVM(nu=0.01).fit(X), X, max_vectors=3)
    assert small.support_.size == 3 and small.predict(X[:1] + 100) == -1


def test_the_chosen_columns_get_their_least_squares_coefficients():
    columns, weight = random.normal(size=(6, 40)), random.uniform(0.5, 1, 40)
    targets = (3 * columns[4] - columns[1] + 0.1 * random.normal(size=40))[:, None]
    fit = LeastSquares(np.arange(1), np.arange(40), targets, weight, np.ones(6, bool), most=6)
    chosen = [*extend([fit], np.arange(6), columns, 1), *extend([fit], np.arange(6), columns, 1)]
    design = np.vstack([np.ones(40), columns[[4, 1]]]).T
    assert chosen == [4, 1]
    assert_allclose(np.r_[fit.solution()[:2]], np.linalg.lstsq(design * weight[:, None], targets[:, 0] * weight)[0])


@pytest.mark.parametrize("flags", ["", "--libsvm", "--threshold f1"])
def test_the_command_keeps_the_models_format(run, flags):  # noqa: F811
    dump_svmlight_file(X, y, "train.txt", zero_based=False)
    dump_svmlight_file(np.column_stack([X, np.arange(3000) == 7]), y, "wider.txt", zero_based=False)
    run(f"train {flags} train.txt large")
    result = json.loads(run("compress --json wider.txt large small").out)
    large, small = (json.loads(run(f"info --json {name}").out) for name in ("large", "small"))
    assert result["support_vectors"] == small["support_vectors"] < result["before"] / 5
    assert all(large.get(key) == small.get(key) for key in ("format", "threshold", "features"))
    old, new = (np.array(run(f"predict train.txt {name}").out.split()) for name in ("large", "small"))
    assert np.mean(old != new) <= 0.01
    assert "overwrite" in run("compress train.txt large large", 1).err
    assert "either" in run("compress --max-error 0.1 --max-vectors 5 train.txt large small", 2).err
