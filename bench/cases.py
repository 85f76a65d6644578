"""The benchmark's cases: a data set, a model to fit on it and the optimum to reach."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from bench import datasets, synthetic
from bench.datasets import Data, Folders


class Case(NamedTuple):
    source: str  # a key of `catalogue.SOURCES`
    load: Callable[[Folders], Data]
    params: dict[str, Any]
    # The dual objective at tol=1e-3, summed over class pairs, from LIBSVM through scikit-learn 1.9.1.
    # That of covtype-100k is from scikit-learn-intelex in float64.
    objective: float | None = None
    estimator: str = "SVC"


def _file(name: str, read: Callable[..., Data], objective: float, estimator: str = "SVC", **params: Any) -> Case:
    return Case(name, partial(read, name=name), params, objective, estimator)


def _made(make: Callable[..., Data], *shape: int, estimator: str = "SVC", **params: Any) -> Case:
    return Case("synthetic", lambda _: make(*shape), params, None, estimator)


def _unscaled(name: str, rows: int | None, estimator: str, C: float) -> Case:
    return Case("bundled", lambda _: datasets.bundled(name, rows), {"C": C, "kernel": "linear"}, None, estimator)


def _covtype(rows: int, objective: float | None = None) -> Case:
    return Case("covtype", partial(datasets.covtype, rows=rows), {"C": 32, "gamma": 32}, objective)


def _fashion(rows: int, objective: float | None = None) -> Case:
    return Case("fashion", partial(datasets.fashion, rows=rows), {"C": 10, "gamma": 0.01}, objective)


SUITE = {
    "a9a": _file("a9a", datasets.dense, 343141.76, C=32, gamma=1 / 128),
    "a9a-hard": _file("a9a", datasets.dense, 294310.71, C=100, gamma=0.5),
    "a9a-linear": _file("a9a", datasets.dense, 11433.387, C=1, kernel="linear"),
    "w8a": _file("w8a", datasets.sparse, 9521.053, C=10, gamma=0.05),
    "ijcnn1": _file("ijcnn1", datasets.dense, 33139.936, C=32, gamma=2),
    "ijcnn1-poly": _file("ijcnn1", datasets.dense, 13530.334, C=8, kernel="poly", gamma=1, coef0=1),
    "cod-rna": _file("cod-rna", datasets.standardised, 186255.10, C=32, gamma=0.125),
    "covtype-100k": _covtype(100_000, 211261.58),
    "letter": _file("letter", datasets.dense, 22903.298, C=16, gamma=4),
    "fashion-20k": _fashion(20_000, 40283.800),
    "news20": Case("news20", datasets.news20, {"C": 10, "gamma": 0.5}, 63933.436),
    "cadata": _file("cadata", datasets.regression, 37119.626, "SVR", C=10, gamma=0.5, epsilon=0.1),
}

# What people fit every day: under 20,000 rows, regression, many free support vectors, wide rows, many classes.
EVERYDAY = {
    "magic": _file("magic", datasets.standardised, 6091.5559, C=1, gamma=0.1),
    "magic-large-c": _file("magic", datasets.standardised, 3976526.6, C=1000, gamma=0.1),
    "kin8nm": _file("kin8nm", datasets.regression, 7534.6266, "SVR", C=10, gamma=0.125, epsilon=0.1),
    "pol-nu": _file("pol", datasets.regression, 23990.428, "NuSVR", C=10, gamma=0.05, nu=0.5),
    "pullover-coat": Case(
        "fashion", partial(datasets.garments, classes=(2, 4), rows=8000), {"C": 10, "gamma": 0.02}, 6453.9538
    ),
    "embeddings-svr": Case(
        "fashion", partial(datasets.embeddings, rows=10_000), {"C": 10, "gamma": 1.0, "epsilon": 0.1}, 5954.6233, "SVR"
    ),
    "sector": _file("sector", datasets.sparse, 115737.24, C=10, kernel="linear"),
}

# SMO alone takes tens of millions of steps on these, or doesn't end.
UNSCALED = {
    f"unscaled-{name}{suffix}": _unscaled(name, rows, estimator, C)
    for suffix, rows in [("", None), ("-20k", 20_000)]
    for name, estimator, C in [("cancer", "SVC", 100), ("wine", "SVR", 100), ("diabetes", "SVR", 1000)]
}


def _corners(
    name: str, source: str, load: Callable[[Folders], Data], columns: int, estimator: str = "SVC"
) -> dict[str, Case]:
    settings: dict[str, dict[str, Any]] = {
        "default": {},
        "large-c": {"C": 100},
        "broad": {"C": 1000, "gamma": 0.1 / columns},
        "narrow": {"gamma": 30 / columns},
        "poly": {"kernel": "poly"},
        "sigmoid": {"kernel": "sigmoid"},
        "linear": {"kernel": "linear"},
    }
    load = partial(datasets.scaled_sample, load=load, rows=10_000)
    return {f"{name}-{setting}": Case(source, load, params, None, estimator) for setting, params in settings.items()}


# The settings that a search or a first try visits, on standardised data, in which a rare value becomes a large one.
# a9a goes by the name of its source here, since the suite has an a9a-linear.
CORNERS = {
    **_corners("adult", "a9a", partial(datasets.dense, name="a9a"), 123),
    **_corners("w8a", "w8a", partial(datasets.dense, name="w8a"), 300),
    **_corners("garments", "fashion", partial(datasets.garments, classes=(2, 4), rows=6000), 784),
    **_corners("fashion", "fashion", partial(datasets.fashion, rows=6000), 784),
    **_corners("covtype", "covtype", partial(datasets.dense, name="covtype"), 54),
    **_corners("embeddings", "fashion", partial(datasets.embeddings, rows=5000), 768, "SVR"),
}

LARGE = {"fashion": _fashion(60_000), "covtype": _covtype(581_012)}

# Between the suites and the large cases in size, for `estimate`.
MEDIUM = {
    "collisions-50k": _made(synthetic.collisions, 50_000, C=1, gamma=1 / 28),
    "embeddings-50k": EVERYDAY["embeddings-svr"]._replace(
        load=partial(datasets.embeddings, rows=50_000, columns=1024), objective=None
    ),
    "embeddings-20-targets": EVERYDAY["embeddings-svr"]._replace(
        load=partial(datasets.embeddings, rows=20_000, targets=20), objective=None
    ),
}

SYNTHETIC = {
    "synthetic-binary": _made(synthetic.clusters, 32_561, 123, C=10, gamma=0.25),
    "synthetic-multiclass": _made(synthetic.clusters, 15_000, 16, 26, 5, C=10, gamma=0.25),
    "synthetic-sparse": _made(synthetic.documents, 10_000, 50_000, 10, C=10, gamma=0.5),
    "synthetic-regression": _made(synthetic.surface, 15_000, 8, estimator="SVR", C=10, gamma=0.1, epsilon=0.1),
}

SMOKE = {"synthetic-tiny": _made(synthetic.clusters, 300, 8, 3, 3, C=10, gamma=0.25)}

GROUPS = {
    "suite": SUITE,
    "everyday": EVERYDAY,
    "corners": CORNERS,
    "unscaled": UNSCALED,
    "medium": MEDIUM,
    "large": LARGE,
    "synthetic": SYNTHETIC,
    "smoke": SMOKE,
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}

# A GPU's default cases. The quick ones come first, so that a run that is stopped loses the least.
ON_A_GPU = ["a9a", "news20", "embeddings-svr", "fashion", "covtype"]


def expand(names: list[str]) -> list[str]:
    """Case names in the order given, with each group replaced by its cases."""
    return list(dict.fromkeys(case for name in names for case in GROUPS.get(name, [name])))
