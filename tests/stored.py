"""The cases that released versions stored in fixtures/, where no file may ever be rewritten."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.io import Preparation
from gpusvm.model_selection import GridSearchCV, HalvingGridSearchCV, HalvingRandomSearchCV, RandomizedSearchCV

FIXTURES = Path(__file__).parent / "fixtures"
# A checkpoint holds a digest of its data, so these are exact on every machine.
X = (np.arange(240) ** 3 % 101).reshape(60, 4) / 32 - 1.5
y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-0.5, 0.5])
HEIGHT = X[:, 0] * X[:, 1] + X[:, 2]
# Each pickle was fitted on the case of its name.
PICKLES = {
    "svc": (SVC(C=4), X, np.array(["b", "a", "ü"])[y]),
    "probability": (SVC(probability=True, random_state=0), X, y),
    "ovr": (SVC(multi_class="ovr", loss="squared_hinge", kernel="exponential"), X, y),
    "precomputed": (SVC(kernel="precomputed"), X @ X.T, y == 1),
    "sparse": (SVC(kernel="linear"), sp.csr_matrix(np.maximum(X, 0)), y),
    "nu_svc": (NuSVC(kernel="poly"), X, y),
    "svr": (SVR(), X + 100, HEIGHT),
    "nu_svr": (NuSVR(), sp.csr_array(X), HEIGHT),
    "one_class": (OneClassSVM(nu=0.2), X, None),
    "search": (GridSearchCV(SVC(), {"C": [1, 10]}, cv=3), X, y),
    "preparation": (
        Preparation(drop=["k"], target="kind"),
        pd.DataFrame({"w": np.where(y == 1, np.nan, X[:, 0]), "c": np.array(["red", "grün", None])[y], "k": y}),
        None,
    ),
}
# Each fit was stopped short by max_iter, and the search after four of its twelve scores.
CHECKPOINTS = {
    "whole": (SVC(C=8, gamma=1, coef0=0, class_weight={1: 2}), y),
    "point": (SVC(C=8.0, gamma=1.0, class_weight={1: 2.0}), y),
    "mixed": (SVR(C=8, gamma=np.float64(0.5), epsilon=0.0), HEIGHT),
    "one_class": (OneClassSVM(nu=0.2, gamma=1), None),
    "search": (GridSearchCV(SVC(), {"C": [1, 8], "gamma": np.array([0.5, 1])}, cv=3), y),
}
# What the second release added. It stored the cases above too.
LABELS = np.column_stack([y == 0, X[:, 1] > 0, X[:, 2] > 0.5]).astype(int)
HEIGHTS = np.column_stack([HEIGHT, X[:, 3] ** 2])
SECOND_PICKLES = {
    "labels": (SVC(probability=True, class_weight="balanced", random_state=0), X, LABELS),
    "targets": (SVR(kernel="laplacian", prediction_precision="float32"), X, HEIGHTS),
    "bits": (SVC(kernel="tanimoto"), sp.csr_array(X > 0, dtype=float), y),
    "callable": (SVC(kernel=rbf_kernel), X, y),
    "pipeline": (make_pipeline(Preparation(), Normalizer(), SVC(kernel="cosine")), X.astype(np.float32), y),
    "random": (RandomizedSearchCV(SVR(), {"C": [1, 3, 10]}, n_iter=2, cv=3, random_state=0), X, HEIGHT),
    "halving": (HalvingGridSearchCV(SVC(), {"C": [1, 3, 10]}, cv=2, random_state=0), X, y),
    "random_halving": (HalvingRandomSearchCV(SVC(), {"C": [1, 3, 10]}, n_candidates=3, cv=2, random_state=0), X, y),
}
SECOND_FILES = "ovr", "precomputed", "labels", "targets", "bits", "pipeline"
SECOND_CHECKPOINTS = {
    "labels": (SVC(C=8, gamma=1), LABELS),
    "targets": (NuSVR(C=8, gamma=0.5), HEIGHTS),
    "search": CHECKPOINTS["search"],
}
# What the third release added: vectors in narrow types, and dense ones without their zeros.
COUNTS = (np.arange(60 * 300) ** 3 % 97).reshape(60, 300).astype(float)
THIRD_CASES = {
    "counts": (SVC(), COUNTS, y),
    "fingerprints": (SVC(kernel="tanimoto"), 1.0 * (COUNTS < 2), y),
    "words": (SVR(), sp.csr_matrix(COUNTS * (COUNTS < 60) / 4), HEIGHT),
    "singles": (OneClassSVM(), np.float32(COUNTS / 7), None),
}
METHODS = "predict", "decision_function", "predict_proba", "score_samples", "transform"


def outputs(model, X):
    return {method: getattr(model, method)(X) for method in METHODS if hasattr(model, method)}


def resumed(case, model, folder, release=1):
    path = shutil.copy(FIXTURES / f"v{release}-{case}.checkpoint", folder / "state")
    model = clone(model).set_params(checkpoint=path).fit(X, (CHECKPOINTS | SECOND_CHECKPOINTS)[case][1])
    assert not list(folder.iterdir())
    return model
