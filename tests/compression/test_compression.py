"""Small models: vectors that are stored compactly, and `compress`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.datasets import dump_svmlight_file, make_classification, make_moons
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, compress
from gpusvm.compression.least_squares import best_first, solve
from gpusvm.evaluation import choose_threshold
from gpusvm.fitting import model as kernel_model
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
    monkeypatch.setattr(kernel_model, "FEWEST_VALUES", np.inf)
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


def test_a_compressed_pipeline_exports_to_onnx():
    import onnxruntime
    from skl2onnx import to_onnx

    small = compress(make_sampling_pipeline(SMOTE(random_state=0), SVC()).fit(X, y), X)
    write_onnx_model(small, "small.onnx", double=True)
    assert_array_equal(onnxruntime.InferenceSession("small.onnx").run(None, {"X": NEW})[0], small.predict(NEW))
    small = compress(make_pipeline(StandardScaler(), SVC()).fit(X, y), X)
    session = onnxruntime.InferenceSession(to_onnx(small, X[:1]).SerializeToString())
    assert_array_equal(session.run(None, {"X": NEW})[0], small.predict(NEW))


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


def test_a_class_that_is_too_rare_to_measure_keeps_the_model_whole():
    rows, labels = make_classification(
        6000, 8, n_informative=5, weights=[0.995], flip_y=0, class_sep=1.5, random_state=2
    )
    model = SVC().fit(rows, labels)
    with pytest.warns(UserWarning, match="too few in all or for the rarest class"):
        assert_array_equal(compress(model, rows).dual_coef_, model.dual_coef_)


def test_a_far_row_stays_an_outlier():
    small = compress(OneClassSVM(nu=0.01).fit(X), X, max_vectors=3)
    assert small.support_.size == 3 and small.predict(X[:1] + 100) == -1


def test_the_chosen_columns_get_their_least_squares_coefficients():
    columns, weight = random.normal(size=(6, 40)), random.uniform(0.5, 1, 40)
    targets = (3 * columns[4] - columns[1] + 0.1 * random.normal(size=40))[:, None]
    assert [place for _, place in best_first(columns.__getitem__, np.arange(6), targets, weight, 2)] == [4, 1]
    assert_allclose(solve(columns, targets), np.linalg.lstsq(columns.T, targets)[0])
    assert_allclose(solve(columns[[4, 4]], targets).sum(), solve(columns[[4]], targets).sum())


def subjects(count, share, seed, columns=4, shift=2.0):
    """Class 1 has this share of the rows, and lies apart along the first column."""
    generator = np.random.default_rng(seed)
    labels = generator.permutation(np.arange(count) < share * count).astype(int)
    return generator.normal(size=(count, columns)) + shift * np.outer(labels, np.eye(columns)[0]), labels


def fitted(kind, rows, labels):
    match kind:
        case "regression":
            return SVR().fit(rows, labels + np.sin(rows[:, 1]))
        case "one class":
            return OneClassSVM(nu=0.2).fit(rows)
        case "three classes":
            return SVC().fit(rows, np.where(labels, 2, rows[:, 1] + np.sin(99 * rows[:, 2]) > 0))
        case "weights":
            return SVC().fit(rows, labels, sample_weight=(1 + 4 * labels) * (rows[:, 1] > -1))
        case "sampler":
            return make_sampling_pipeline(StandardScaler(), SMOTE(random_state=0), SVC()).fit(rows, labels)
        case "threshold":
            model = make_pipeline(StandardScaler(), SVC()).fit(rows, labels)
            return choose_threshold(model, *subjects(2000, 0.3, seed=2), "sensitivity", at_least=0.7)
    return SVC(C=10).fit(rows, labels)


@pytest.mark.filterwarnings("ignore:The model is kept whole")
@pytest.mark.parametrize(
    ("kind", "data", "must_shrink"),
    [
        *((kind, "plain", True) for kind in ("regression", "one class", "three classes", "sampler", "threshold")),
        ("weights", "rare", True),
        ("sampler", "rare", True),
        ("two classes", "ten positives", False),
        ("two classes", "ranking only", False),
        ("two classes", "copies", False),
        ("two classes", "visits", False),
        ("regression", "visits", False),
    ],
)
def test_the_promise_holds_on_fresh_rows(kind, data, must_shrink):
    count, share, columns, shift, repeats = {
        "plain": (4000, 0.3, 4, 2, 1),
        "rare": (5000, 0.08, 4, 2, 1),
        "ten positives": (3000, 10 / 3000, 8, 4, 1),
        "ranking only": (3000, 0.03, 2, 0.8, 1),
        "copies": (900, 0.3, 8, 2, 6),
        "visits": (900, 0.3, 8, 2, 6),
    }[data]
    rows, labels = (own.repeat(repeats, axis=0) for own in subjects(count, share, 0, columns, shift))
    rows += 0.02 * (data == "visits") * np.random.default_rng(0).normal(size=rows.shape)
    new, truth = subjects(20_000, max(share, 0.03), 1, columns, shift)
    model = fitted(kind, rows, labels)
    small = compress(model, rows)
    assert small.compression_error_ > 0 or not must_shrink
    assert max(small.compression_error_, change(model, small, new)) <= 0.01
    if kind != "regression":
        old, now = model.predict(new), small.predict(new)
        assert all(np.sum((old == label) != (now == label)) <= 0.1 * np.sum(old == label) for label in set(old))
        old, now = (own.decision_function(new).reshape(len(new), -1)[:, -1] for own in (model, small))
        assert abs(roc_auc_score(truth, old) - roc_auc_score(truth, now)) < 0.01


def test_a_size_that_loses_a_class_states_that_as_its_error():
    rows, labels = subjects(3000, 0.005, 0, columns=8, shift=3)
    model = SVC(C=10).fit(rows, labels)
    small = compress(model, rows, max_vectors=2)
    assert change(model, small, rows) < 0.01 < 0.05 < small.compression_error_


def test_chosen_vectors_beat_random_ones_under_a_broad_kernel():
    (rows, labels), (new, _) = (subjects(1500, 0.3, seed, columns=10) for seed in (0, 1))
    model = SVC(C=64, gamma=2**-9).fit(rows, labels)
    design, at_new = (rbf_kernel(own, model.support_vectors_[::2][:150], gamma=2**-9) for own in (rows, new))
    by_chance = at_new @ np.linalg.lstsq(design, model.decision_function(rows))[0]
    chosen = compress(model, rows, max_vectors=150).decision_function(new)
    expected = model.decision_function(new)
    assert np.abs(chosen - expected).mean() < np.abs(by_chance - expected).mean()


@pytest.mark.parametrize("make", [make_pipeline, make_sampling_pipeline])
def test_a_refitted_pipeline_has_no_compression_error(make):
    small = compress(make(StandardScaler(), SVC()).fit(X, y), X)
    for own in pickle.loads(pickle.dumps(small)), small:
        assert isinstance(own, type(make(SVC()))) and own.compression_error_ == small[-1].compression_error_ > 0
        assert not hasattr(clone(own), "compression_error_") and not hasattr(own.fit(X, y), "compression_error_")


@pytest.mark.parametrize("verbose", [False, True])
def test_a_verbose_model_shows_progress(verbose, capsys):
    compress(SVC().fit(X, y).set_params(verbose=verbose), X)
    assert ("100%" in capsys.readouterr().err) == verbose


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
