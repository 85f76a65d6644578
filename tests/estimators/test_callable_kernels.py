"""A callable kernel gets only the support vectors where the fit has shown that they give the same values."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm

from gpusvm import SVC, SVR

X = np.random.default_rng(0).normal(size=(150, 3))
y = 3 * X[:, 0]


def standardising(A, B):
    return (A / B.std(axis=0)) @ (B / B.std(axis=0)).T


def by_place(A, B):
    return A @ B.T * np.linspace(1, 1.001, len(B))


@pytest.mark.parametrize("kernel", [standardising, by_place])
def test_a_function_of_all_the_training_rows_gets_them_all(device, kernel):
    model, reference = SVR(kernel=kernel, device=device).fit(X, y), svm.SVR(kernel=kernel).fit(X, y)
    for own in model, pickle.loads(pickle.dumps(model)):
        assert_allclose(own.predict(X[:20] + 0.1), reference.predict(X[:20] + 0.1), atol=2e-2)


def test_a_function_that_takes_only_square_input_predicts_its_training_rows():
    def shared_letters(A, B):
        values = np.zeros((len(A), len(B)))
        for i in range(len(A)):
            for j in range(i, len(B)):
                values[i, j] = values[j, i] = sum(A[i].count(letter) * B[j].count(letter) for letter in "AB")
        return values

    words, labels = ["A A", "A", "B", "B B", "A B"], np.array([1, 1, 2, 2, 1])
    expected = svm.SVC(kernel=shared_letters).fit(words, labels).decision_function(words)
    assert_allclose(SVC(kernel=shared_letters).fit(words, labels).decision_function(words), expected, atol=1e-2)


def test_a_function_of_pairs_gets_only_the_support_vectors():
    sizes = []
    model = SVR(kernel=lambda A, B: sizes.append(len(B)) or A @ B.T).fit(X, y)
    model.predict(X)
    assert sizes[-1] == model.support_.size < len(X) / 4
