"""Files as UCI and LIBSVM's site have them, and models that must open again."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline

from gpusvm import SVC, load, save
from gpusvm.io import Preparation, read_data, read_libsvm_model, write_libsvm_model
from tests.reference import blobs

SEEDS = "15.26\t14.84\t0.871\t1\n14.88\t\t14.57\t0.8811\t1\n14.29\t14.09 \t0.905\t\t2\n13.84\t13.94\t0.8955\t2\n"
CARS = """18.0   8   307.0      1\t"chevrolet chevelle malibu"
15.0   8   ?          1\t"buick 320"
24.0   4   113.0      3\t"buick 320"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, name="data.txt", **options):
    with open(name, "w") as file:
        file.write(text)
    return read_data(name, **options)


def test_any_mix_of_spaces_and_tabs_parts_fields():
    seeds = read(SEEDS, target=-1)
    assert_array_equal(seeds.X, [list(map(float, line.split()[:3])) for line in SEEDS.splitlines()])
    assert seeds.y.tolist() == [1, 1, 2, 2]
    cars = read(CARS, "auto-mpg.data", target=1, header=False)
    assert cars.y.tolist() == [18, 15, 24] and cars.X.shape == (3, 4)
    assert cars.X.iloc[0].tolist() == [8, 307, 1, "chevrolet chevelle malibu"] and np.isnan(cars.X.iloc[1, 1])


@pytest.mark.parametrize(
    "text", ["a\tb\ty\n1\t\t0\n\t2\t1\n", "home town\tb\ty\nNew York\t1\t0\nSan Jose\t2\t1\n"], ids=["gaps", "words"]
)
def test_a_table_of_tabs_keeps_its_empty_fields_and_its_spaces(text):
    table = read(text, "data.tsv", target="y")
    assert table.X.shape == (2, 2) and table.y.tolist() == [0, 1]


def test_rows_with_several_labels_or_none():
    data = read("2,3 1:0.5\n0 2:1\n 1:2\n1,3\n")
    assert data.y.tolist() == [[0, 0, 1, 1], [1, 0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 1]]
    assert data.X.toarray().tolist() == [[0.5, 0], [0, 1], [2, 0], [0, 0]]


@pytest.mark.parametrize("labels", ["1,2.5", "-1,1", "1,99999999999"])
def test_several_labels_must_be_small_whole_numbers(labels):
    with pytest.raises(ValueError, match="whole number from 0 to 9,999"):
        read(f"{labels} 1:1\n")


@pytest.mark.parametrize("change", [str.rstrip, "# made by a script\n#\n".__add__], ids=["no newline", "comment"])
def test_a_libsvm_model_as_an_editor_leaves_it(change, tmp_path):
    X, y = blobs(40)
    write_libsvm_model(SVC().fit(X, y), "clean")
    (tmp_path / "edited").write_text(change((tmp_path / "clean").read_text()))
    assert_array_equal(*(read_libsvm_model(name).decision_function(X) for name in ("clean", "edited")))


def test_a_test_file_without_index_0_keeps_the_columns_of_its_training_file():
    X = np.random.default_rng(0).random((300, 6))
    X[1:, 0], y = 0, (X[:, 3] > X[:, 4]).astype(int)
    dump_svmlight_file(X[:200], y[:200], "train")
    dump_svmlight_file(X[200:], y[200:], "test")
    train, test = read_data("train"), read_data("test")
    model = make_pipeline(Preparation(), SVC()).fit(train.X[:150], train.y[:150])
    save(model, "model")
    for own in model, load("model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(own.decision_function(test.X[5:]), model.decision_function(X[205:]), atol=1e-9)
    with pytest.raises(ValueError, match="index 0, which the training rows lacked"):
        Preparation().fit(test.X).transform(train.X)


@pytest.mark.parametrize("params", [{"svc__C": 0}, {"svc__kernel": "none"}, {"preparation__scale": False}], ids=str)
def test_a_model_that_couldnt_be_loaded_isnt_saved(params):
    X, y = blobs(40)
    save(model := make_pipeline(Preparation(), SVC()).fit(X, y), "model")
    expected = model.decision_function(X)
    with pytest.raises(ValueError, match="couldn't be loaded again"):
        save(model.set_params(**params), "model")
    assert_array_equal(load("model").decision_function(X), expected)
