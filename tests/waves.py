"""A wave on either back end, beside NumPy's view of its problems."""

import numpy as np

from gpusvm.backends.cpu.backend import CpuBackend
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.rules import HARMLESS_SHARE
from gpusvm.solver.problem import Problem, pack
from tests.grams import PRECOMPUTED, RBF, exact_gram, no_shift, points, stored

TARGET, TOL, SMALL_SET, ROWS = 9e-4, 1e-3, 64, 170


def formulations(X):
    """Problems of different sizes that between them use every field of a batch."""
    rng, row = np.random.default_rng(0), np.arange(len(X), dtype=np.int32)
    value = X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=len(X))
    sign = np.where(value > 0, 1.0, -1.0)
    lower, upper = np.minimum(sign, 0), np.maximum(sign, 0)
    some, pinned = rng.permutation(row)[:97], row % 7 == 0
    twins, side = np.repeat(row[:53], 2), np.tile([1.0, -1.0], 53)
    twin_box = np.minimum(side, 0), np.maximum(side, 0)
    no_box = np.where(sign[some] > 0, 0, -np.inf), np.where(sign[some] > 0, np.inf, 0)
    return {
        "hinge": Problem(row, sign, lower, upper),
        "squared slack": Problem(some, sign[some], *no_box, diagonal=rng.uniform(0.5, 2, some.size)),
        "twins": Problem(twins, value[twins] - 0.2 * side, *twin_box),
        "two groups": Problem(row, 0.0, lower, upper, group=sign < 0, start=0.4 * sign),
        "twins in two groups": Problem(twins, value[twins], *twin_box, group=side < 0, start=0.3 * side),
        "pinned": Problem(row, sign, *(np.where(pinned, 0.1 * sign, x) for x in (lower, upper)), start=0.1 * sign),
        "a pair": Problem(row[3:5], np.array([1.0, -1.0]), np.array([0, -5.0]), np.array([5.0, 0])),
        "one variable": Problem(row[:1], 1.0, 0.0, 1.0, start=0.5),
    }


class Fit:
    """A wave, and NumPy's view of its problems."""

    def __init__(
        self, device, X, problems, kernel=RBF, form="dense", precision=np.float32, cells=None, threads=2, room=0
    ):
        self.K, self.batch, self.precision = exact_gram(kernel, X, X), pack(problems), precision
        backend = CpuBackend(threads) if device == "cpu" else CudaBackend(0)
        X = self.K if form == "precomputed" else stored(X, form)
        rows = (
            backend.rows(X, PRECOMPUTED, None)
            if form == "precomputed"
            else backend.rows(X, kernel, no_shift(X), cells=cells)
        )
        self.wave = backend.wave(rows, self.batch, np.zeros(rows.count, np.int32), 2**30 if cells else room)
        self.everyone = np.ones(len(problems), bool)
        self.spans = list(map(slice, self.batch.offsets[:-1], self.batch.offsets[1:]))
        self.resume()
        if (self.batch.beta != self.batch.anchor_beta).any():
            self.wave.certify(self.everyone)

    def resume(self, which=None, steps=10**6):
        target, limit = np.full(self.everyone.size, TARGET), np.full(self.everyone.size, steps)
        self.wave.resume(self.everyone if which is None else which, target, limit, self.precision)

    def round(self):
        for step in (self.wave.select, self.wave.block, self.wave.subsolve, self.wave.update, self.wave.join):
            step()

    def run(self):
        for count in range(1, 300):
            self.round()
            if count % 4 == 0:
                self.wave.shrink()
            if not (progress := self.wave.poll()).running.any():
                return progress
        raise AssertionError("The rounds don't converge.")

    def solve(self):
        for _ in range(4):  # Shrinking may hide a violator until the certificate.
            self.resume()
            self.run()
            if self.checked_certificate().max() <= TOL:
                return self.wave.solution()
        raise AssertionError("The certificates don't converge.")

    def read(self, name):
        array = getattr(self.wave._state, name)
        return array.copy() if isinstance(array, np.ndarray) else array.get()

    def point(self):
        return [np.copy(values) for values in self.wave.snapshot()]

    def sets(self):
        """Each working set's variables, in the order in which they entered."""
        lists = self.read("arrivals" if hasattr(self.wave._state, "arrivals") else "chosen")
        return [variables[:count] for variables, count in zip(lists, self.read("chosen_count"), strict=True)]

    def objectives(self, beta):
        return np.add.reduceat(beta * (self.batch.linear + self.gradient(beta)) / 2, self.batch.offsets[:-1])

    def gradient(self, beta):
        row = self.batch.row
        products = [self.K[np.ix_(row[own], row[own])] @ beta[own] for own in self.spans]
        return self.batch.linear - self.batch.diagonal * beta - np.concatenate(products)

    def ends(self, beta, own):
        """For each group, which variables can rise and which can fall."""
        rises, falls = (beta < self.batch.upper)[own], (beta > self.batch.lower)[own]
        return [(rises & (self.batch.group[own] == k), falls & (self.batch.group[own] == k)) for k in (0, 1)]

    def gaps(self, beta):
        g = self.gradient(beta)
        spread = [
            [g[own][up].max(initial=-np.inf) - g[own][down].min(initial=np.inf) for up, down in self.ends(beta, own)]
            for own in self.spans
        ]
        return np.max(spread, axis=1, initial=0)

    def checked_certificate(self):
        batch, certificate = self.batch, self.wave.certify(self.everyone)
        beta, claimed, error = self.wave.solution()
        gradient, starts = self.gradient(beta), batch.offsets[:-1]
        assert ((batch.lower <= beta) & (beta <= batch.upper)).all()
        for group in (0, 1):
            assert np.abs(np.add.reduceat((beta - batch.beta) * (batch.group == group), starts)).max() < 1e-10
        assert (np.abs(claimed - gradient) <= error + 1e-10).all()
        assert (error[(batch.lower < beta) & (beta < batch.upper)] <= HARMLESS_SHARE * TARGET).all()
        np.testing.assert_allclose(certificate.gap, self.gaps(beta), rtol=0, atol=1e-10)
        objective, slack = (
            np.add.reduceat(x, starts) for x in (beta * (batch.linear + gradient) / 2, abs(beta) * error)
        )
        assert (np.abs(certificate.objective - objective) <= slack + 1e-9).all()
        return certificate.gap


def mixed_fit(device, **options):
    X = points(ROWS)
    return Fit(device, X, list(formulations(X).values()), **options)


def hinge_fit(device, count=ROWS, **options):
    X = points(count, 4)
    return Fit(device, X, [formulations(X)["hinge"]], **options)
