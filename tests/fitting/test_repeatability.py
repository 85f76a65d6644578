"""The same input gives the same bits, whatever else is going on."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

from gpusvm import SVC, SVR
from tests.reference import blobs, wave


def text():
    """Long rows of rare columns, which overflow a sparse panel."""
    X = sp.random_array((1500, 200_000), density=0.002, format="csr", rng=0)
    X = sp.hstack([X, sp.random_array((1500, 300), density=0.05, rng=1)], format="csr")
    return X, np.arange(1500) % 2


CASES = {
    "pairs": (SVC, {"probability": True, "random_state": 0}, lambda: blobs(3000, 4)),
    "cache": (SVC, {"cache_size": 12}, lambda: blobs(3000, 3, columns=100)),
    "cells": (SVR, {"gamma": 30}, lambda: wave(5000, 2)),
    "linear": (SVC, {"kernel": "linear"}, lambda: blobs(8000, columns=30)),
    "text": (SVC, {}, text),
}


def bits(case, n_jobs=2):
    cls, params, make = CASES[case]
    X, y = make()
    model = cls(**{"cache_size": 200, **params}, n_jobs=n_jobs, device="cpu").fit(X, y)
    values = getattr(model, "predict_proba", getattr(model, "decision_function", model.predict))(X[:1000])
    return model._fitted.coef.data.tobytes(), model.intercept_.tobytes(), values.tobytes()


@pytest.mark.parametrize("case", CASES)
def test_the_number_of_threads_changes_no_bit(case):
    assert bits(case, 1) == bits(case, 2) == bits(case, 7)


def test_fits_in_several_threads():
    cases = ["pairs", "cache", "linear"] * 2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(bits, cases)) == [bits(case) for case in cases[:3]] * 2


def test_one_model_predicts_in_several_threads():
    X, y = blobs(2000, 3)
    model = SVC().fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.decision_function, [X] * 8))
    assert all(np.array_equal(result, model.decision_function(X)) for result in results)


@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_fits_in_worker_processes(method):
    expected = bits("cache")
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(bits, ["cache"]).get(timeout=300) == expected
