"""The solver's steps on a GPU, one at a time and together, against NumPy."""

from contextlib import closing

import numpy as np
import pytest

from gpusvm.backends import rules
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.solver.problem import Anchor, Problem, pack
from tests.emulator import ORDERS, emulate
from tests.test_cuda_gram import PRECOMPUTED, RBF, each_kernel, each_precision, exact_gram, points, prepared, stored

TARGET, TOL, SMALL_SET, ROWS = 9e-4, 1e-3, 64, 170


@pytest.fixture
def small_sets(monkeypatch):
    """Makes a problem of a few hundred variables overflow its working set, its buckets and a stretch."""
    monkeypatch.setattr(tuning, "SHRINK_STRETCH", SMALL_SET)
    monkeypatch.setattr(tuning, "set_size", lambda variables: SMALL_SET)
    monkeypatch.setattr(tuning, "buckets", lambda variables: SMALL_SET)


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

    def __init__(self, X, problems, kernel=RBF, form="dense", precision=np.float32, cells=None):
        self.K, self.batch, self.precision = exact_gram(kernel, X, X), pack(problems), precision
        rows = prepared(self.K, PRECOMPUTED) if form == "precomputed" else prepared(stored(X, form), kernel)
        rows.cells = cells
        self.wave = CudaBackend(0).wave(rows, self.batch, np.zeros(len(X), np.int32), 0)
        self.everyone = np.ones(len(problems), bool)
        self.spans = list(map(slice, self.batch.offsets[:-1], self.batch.offsets[1:]))
        self.resume()
        if (self.batch.beta != self.batch.anchor_beta).any():
            self.wave.certify(self.everyone)

    def resume(self, which=None, steps=10**6):
        target, limit = np.full(self.everyone.size, TARGET), np.full(self.everyone.size, steps)
        self.wave.resume(self.everyone if which is None else which, target, limit, self.precision)

    def round(self):
        for step in (self.wave.select, self.wave.block, self.wave.subsolve, self.wave.update):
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
        return getattr(self.wave._state, name).get()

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
        assert not error[(batch.lower < beta) & (beta < batch.upper)].any()
        np.testing.assert_allclose(certificate.gap, self.gaps(beta), rtol=0, atol=1e-10)
        objective, slack = (
            np.add.reduceat(x, starts) for x in (beta * (batch.linear + gradient) / 2, abs(beta) * error)
        )
        assert (np.abs(certificate.objective - objective) <= slack + 1e-9).all()
        return certificate.gap


def mixed_fit(**options):
    X = points(ROWS)
    return Fit(X, list(formulations(X).values()), **options)


def hinge_fit(count=ROWS, **options):
    X = points(count, 4)
    return Fit(X, [formulations(X)["hinge"]], **options)


@each_precision
@pytest.mark.parametrize("form", ["dense", "wide", "precomputed"])
def test_each_round_keeps_the_gradient_true_and_gains(gpu, small_sets, form, precision):
    fit = mixed_fit(form=form, precision=precision)
    fit.resume()
    tolerance, last = 1e-4 if precision == np.float32 else 1e-11, -np.inf
    for _ in range(3):
        gaps = fit.gaps(fit.read("beta"))
        fit.round()
        np.testing.assert_allclose(fit.wave.poll().gap, gaps, rtol=0, atol=tolerance)
        beta = fit.read("beta")
        np.testing.assert_allclose(fit.read("gradient"), fit.gradient(beta), rtol=0, atol=tolerance)
        objective = np.add.reduceat(beta * (fit.batch.linear + fit.gradient(beta)), fit.batch.offsets[:-1])
        assert (objective > last)[gaps > TARGET].all()
        last = objective
    fit.checked_certificate()


@pytest.mark.parametrize(("form", "precision"), [("dense", np.float32), ("dense", np.float64), ("wide", np.float32)])
def test_a_ragged_batch_of_every_formulation_is_solved(gpu, small_sets, form, precision):
    mixed_fit(form=form, precision=precision).solve()


@each_kernel
def test_every_kernel_with_a_set_that_holds_everything(gpu, kernel):
    X = points(ROWS) / 2
    problems = formulations(X)
    Fit(X, [problems["hinge"], problems["twins in two groups"]], kernel).solve()


def test_a_problem_larger_than_the_real_working_set(gpu):
    fit = hinge_fit(tuning.LARGEST_SET + 277)
    fit.solve()
    assert fit.read("chosen").shape == (1, tuning.LARGEST_SET)


@pytest.mark.parametrize("count", [tuning.LARGEST_SET + 1, 5 * tuning.MOST_BUCKETS + 3])
def test_selection_takes_the_worst_violators_of_each_end(gpu, count):
    rng, row = np.random.default_rng(0), np.arange(count, dtype=np.int32)
    gradient, end = rng.normal(size=count).round(3), rng.integers(4, size=count)  # Rounding makes ties.
    batch = pack([Problem(row, gradient, -1.0 * (end % 2), 1.0 - end % 2, group=end > 1)])
    with closing(CudaBackend(0).wave(prepared(points(count, 1), RBF), batch, 0 * row, 0)) as wave:
        wave.resume(np.array([True]), np.array([TARGET]), np.array([1]), np.float32)
        wave.select()
        gap, chosen = wave.poll().gap[0], wave._state.chosen.get()[0, : wave._state.chosen_count.get()[0]]
    value = np.where(end % 2, -gradient, gradient)
    ranked = [np.sort(value[end == k])[::-1] for k in range(4)]
    assert gap == max(ranked[0][0] + ranked[1][0], ranked[2][0] + ranked[3][0])
    assert np.unique(chosen).size == chosen.size > 0.95 * tuning.LARGEST_SET
    for k in range(4):
        taken = value[chosen[end[chosen] == k]]
        assert taken.max() == ranked[k][0]
        assert taken.min() >= ranked[k][: int(1.1 * taken.size)].min()  # A few share a bucket with a better one.


def test_selection_keeps_the_free_variables_that_entered_last(gpu, small_sets):
    fit = mixed_fit()
    fit.resume()
    fit.round()
    last, beta = fit.read("chosen")[1], fit.read("beta")
    free = last[((fit.batch.lower < beta) & (beta < fit.batch.upper))[last]]
    assert free.size > SMALL_SET // 2
    fit.wave.select()
    np.testing.assert_array_equal(fit.read("chosen")[1, : SMALL_SET // 2], free[-SMALL_SET // 2 :])


def test_shrinking_drops_exactly_the_settled_variables(gpu, small_sets):
    fit = hinge_fit(300)
    for _ in range(6):
        fit.round()
    fit.wave.select()
    fit.wave.shrink()
    gradient, (rises, falls) = fit.read("gradient"), fit.ends(fit.read("beta"), slice(None))[0]
    top, bottom = gradient[rises].max(), gradient[falls].min()
    margin = rules.SHRINK_GAPS * (top - bottom) + rules.SHRINK_TARGETS * TARGET
    kept = np.flatnonzero(rises & (gradient >= bottom - margin) | falls & (gradient <= top + margin))
    assert 0 < kept.size < 300
    np.testing.assert_array_equal(fit.read("target_row")[: fit.read("target_count")[0]], kept)
    fit.checked_certificate()
    assert fit.read("target_count")[0] == 300


def test_the_certificate_uses_float32_where_it_cannot_matter(gpu):
    _, _, error = hinge_fit(400).solve()
    assert 0 < np.count_nonzero(error) < error.size


def test_a_gap_that_is_plainly_too_large_costs_no_float64(gpu, small_sets):
    fit = hinge_fit(400)
    fit.round()
    assert fit.wave.certify(fit.everyone, far=0.1).gap[0] > 0.1
    assert fit.wave.solution()[2].all()
    fit.checked_certificate()


def test_long_lists_of_sources_take_several_launches(gpu, small_sets, monkeypatch):
    monkeypatch.setattr(tuning, "LAUNCH_WORK", 1)
    mixed_fit().checked_certificate()


def test_a_warm_start_from_an_anchor(gpu, small_sets):
    X = points(ROWS)
    problem = formulations(X)["hinge"]
    cold = Fit(X, [problem])
    anchor = Anchor(*cold.solve())
    smaller = problem._replace(lower=0.9 * problem.lower, upper=0.9 * problem.upper, start=0.9 * anchor.beta)
    warm = Fit(X, [problem._replace(start=anchor.beta, anchor=anchor), smaller._replace(anchor=anchor)])
    warm.checked_certificate()
    warm.solve()
    steps = warm.wave.poll().steps
    assert steps[0] < 5 < steps[1]


def test_only_the_resumed_problems_run_and_they_stop_at_their_limit(gpu, small_sets):
    fit = mixed_fit()
    before = fit.wave.certify(fit.everyone)
    which = np.isin(np.arange(fit.everyone.size), [1, 3])
    fit.resume(which, steps=70)
    np.testing.assert_array_equal(fit.run().steps, 70 * which)
    np.testing.assert_array_equal(fit.wave.certify(which).objective > before.objective, which)
    fit.checked_certificate()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_gradient_that_is_not_finite_stops_its_problem_alone(gpu, bad):
    X = points(ROWS)
    sound = formulations(X)["hinge"]
    fit = Fit(X, [sound._replace(linear=np.where(sound.row == 100, bad, sound.linear)), sound])
    assert fit.run().steps[0] == 0
    gap = fit.wave.certify(fit.everyone).gap
    assert np.isnan(gap[0]) and gap[1] < 0.1


def test_the_order_of_threads_changes_no_bit(small_sets):
    results = []
    for order in ORDERS:
        with emulate(order):
            results.append(mixed_fit().solve())
    for other in results[1:]:
        np.testing.assert_array_equal(other, results[0])


def test_the_sub_solver_without_the_warp_reduction_of_sm_80():
    results = []
    for arch in (750, 900):
        with emulate("reverse", arch=arch):
            results.append(hinge_fit(300).solve())
    np.testing.assert_array_equal(*results)


def test_a_round_is_six_launches_and_no_word_with_the_host(emulated, small_sets):
    fit = mixed_fit()
    fit.resume()
    emulated.launches.clear()
    waits, uploaded = emulated.synchronisations, emulated.uploaded_bytes
    fit.round()
    assert emulated.launches == dict.fromkeys(["nominate", "select_set", "gram", "subsolve", "sums", "update"], 1)
    fit.wave.shrink()
    assert (emulated.launches.total(), emulated.synchronisations, emulated.uploaded_bytes) == (8, waits, uploaded)
    fit.wave.poll()
    assert emulated.synchronisations == waits + 1


def test_a_wave_stays_within_its_stated_memory_and_gives_it_back(emulated):
    count, backend = 20_000, CudaBackend(0)
    rows, row = prepared(points(count, 1), RBF), np.arange(count, dtype=np.int32)
    before = emulated.live_bytes
    with closing(backend.wave(rows, pack(2 * [Problem(row, 1.0, 0.0, 1.0)]), 0 * row, 0)) as wave:
        wave.resume(np.ones(2, bool), np.full(2, TARGET), np.full(2, 1), np.float64)
        assert 0.9 < (emulated.live_bytes - before) / (2 * backend.problem_bytes(count)) <= 1
    assert emulated.live_bytes == before
