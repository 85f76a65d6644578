"""The first thing to run on a GPU: a small fit down each main path. It needs no compiled CPU code, so it is quick."""

import numpy as np
import pytest
from sklearn import svm

import gpusvm
from bench import synthetic
from bench.certify import certify

FITS = {
    "dense": ("SVC", {}, lambda: synthetic.clusters(200, 20, per_class=2)),
    "classes": ("SVC", {"kernel": "linear"}, lambda: synthetic.clusters(90, 5, classes=3, per_class=1)),
    "sparse": ("SVC", {}, lambda: synthetic.documents(80, 20_000)),
    "regression": ("SVR", {}, lambda: synthetic.surface(100, 5)),
}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_is_optimal_and_predicts_as_libsvm_does(gpu, name):
    estimator, params, make = FITS[name]
    data = make()
    model = getattr(gpusvm, estimator)(device=gpu, **params).fit(data.X, data.y)
    assert model.device_ == gpu
    certificate = certify(model, data.X, data.y)
    assert certificate.gap <= model.tol
    assert certificate.infeasibility < 1e-9
    expected = getattr(svm, estimator)(**params).fit(data.X, data.y).predict(data.X_test)
    assert np.mean(abs(model.predict(data.X_test) - expected) < 0.01) > 0.97
