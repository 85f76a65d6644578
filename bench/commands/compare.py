"""Fit the cases with gpusvm and its peers, and compare their times, memory and accuracy."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import scipy.sparse as sp

from bench import machine, report
from bench.cases import CASES, GROUPS, Case, expand
from bench.certify import certify_coefficients
from bench.datasets import Data, Folders
from bench.options import add_case_arguments, positive
from bench.results import Record, fastest_peer, save, seconds
from bench.solvers import ON_THE_CPU, OURS, SOLVERS, installed
from bench.trial import Trial, run_trial

TOL = 1e-3  # every solver's default


def add_arguments(parser: ArgumentParser) -> None:
    add_case_arguments(parser, default="suite with --data, else synthetic")
    add = parser.add_argument
    add("--solvers", nargs="+", choices=list(SOLVERS), help="default: those that are installed")
    add("--device", default="cpu", help="gpusvm's: cpu, cuda or cuda:N (default: %(default)s)")
    add("--rows", type=positive(int), help="use only so many of each case's rows, drawn at random")
    add("--repeats", type=positive(int), default=1, help="processes for each solver and case; the best time counts")
    add("--timeout", type=positive(float), default=600, help="seconds for a fit or a prediction (default: %(default)s)")
    add(
        "--stop-slower",
        action="store_true",
        help="stop a peer's fit once it is slower than another peer's; scikit-learn's prediction is then estimated",
    )
    add("--stop-at", type=positive(float), metavar="RATIO", help="stop a peer's fit at so many times gpusvm's time")
    add(
        "--fit-sklearn-on",
        nargs="*",
        choices=[*GROUPS, *CASES],
        metavar="NAME",
        help="on other cases scikit-learn isn't fitted, and its prediction is estimated (default: every case)",
    )
    add("--certify", choices=["all", "ours", "none"], default="all", help="whose models to check, which is slow")
    add("--out", type=Path, default=Path("results/compare.json"), help="written as results come (default: %(default)s)")


def run(options: Namespace) -> int:
    """Fails if a case's data is missing, or if gpusvm fails, is stopped or leaves a gap above `tol`."""
    if absent := set(options.solvers or []) - set(installed()):
        sys.exit(f"Not installed: {', '.join(sorted(absent))}.")
    usual = [name for name in installed() if name != ON_THE_CPU or options.device != "cpu"]
    options.solvers = [name for name in SOLVERS if name in (options.solvers or usual)]
    options.cases = expand(options.cases or ["suite" if options.data else "synthetic"])
    settings = {key: value for key, value in vars(options).items() if key not in ("command", "data", "fashion", "out")}
    results: dict[str, Any] = {"machine": machine.describe(), "settings": settings, "cases": {}}
    save(results, options.out)
    try:
        for name in options.cases:
            for entry in _compare(name, options):
                results["cases"][name] = entry
                save(results, options.out)
    finally:
        print(report.markdown(results))
    return int(not all(map(_passed, results["cases"].values())))


def _passed(entry: dict[str, Any]) -> bool:
    ours = entry["solvers"].get(OURS)
    failed = ours and (ours["stage"] != "done" or ours["error"] or not ours.get("gap", 0) <= TOL)
    return not (entry["error"] or failed or entry["solvers"].get(ON_THE_CPU, {}).get("error"))


def _compare(name: str, options: Namespace) -> Iterator[dict[str, Any]]:
    """The case's entry in the results, each time that it has grown."""
    case = CASES[name]
    records: dict[str, Record] = {}
    entry: dict[str, Any] = {"estimator": case.estimator, "params": case.params, "error": None, "solvers": records}
    try:
        data = case.load(Folders(options.data, options.fashion))
    except FileNotFoundError as error:
        print(f"{name}: {error}", file=sys.stderr)
        yield entry | {"error": str(error)}
        return
    if options.rows:
        data = data.sample(options.rows)
        case = case._replace(objective=None)
    entry |= {"shape": data.X.shape, "sparse": sp.issparse(data.X), "reference": case.objective}
    for solver in options.solvers:
        best = fastest_peer(records, "fit") if options.stop_slower and solver != OURS else None
        skipped = (
            solver == "sklearn" and options.fit_sklearn_on is not None and name not in expand(options.fit_sklearn_on)
        )
        limit = min(options.timeout, best.value) if best else options.timeout
        if options.stop_at and (ours := records.get(OURS, {}).get("fit")):
            limit = min(limit, options.stop_at * ours)
        trials = [Trial("skipped")] if skipped else _repeat(solver, case, data, limit, options)
        record = records[solver] = _record(trials)
        if solver == "sklearn" and OURS in records:
            record["predict_estimate"] = records[OURS]["sklearn_predict"]
        outcome = "skipped" if skipped else record["error"] or f"fit in {report.figure(seconds(record, 'fit'))} s"
        print(f"{name}, {solver}: {outcome}", file=sys.stderr)
        yield entry
        if trials[0].coefficients and (options.certify == "all" or (options.certify == "ours" and solver == OURS)):
            try:
                certificate = certify_coefficients(trials[0].coefficients, data.X, data.y, case.params)
            except (ValueError, IndexError) as error:
                record["error"] = f"the model can't be certified: {error}"
            else:
                record |= certificate._asdict()
                record["from_reference"] = case.objective and certificate.objective / case.objective - 1
            yield entry


def _repeat(solver: str, case: Case, data: Data, fit_limit: float, options: Namespace) -> list[Trial]:
    """A trial that doesn't finish is the last."""
    params = case.params | ({"device": options.device} if solver == OURS else {})
    trials: list[Trial] = []
    while len(trials) < options.repeats and all(trial.stage == "done" for trial in trials):
        analyse = solver == OURS and not trials
        trials.append(run_trial(solver, case.estimator, params, data, fit_limit, options.timeout, analyse))
    return trials


def _record(trials: list[Trial]) -> Record:
    """The first trial, whose warm-up holds any compilation, with the best times of those that finished."""
    record = {key: value for key, value in vars(trials[0]).items() if key != "coefficients"}
    record["error"] = trials[-1].error
    for stage in report.STAGES:
        times = record[f"{stage}_repeats"] = [getattr(trial, stage) for trial in trials if trial.stage == "done"]
        record[stage] = min(times, default=record[stage])
    record["profile"] = min(filter(None, (trial.profile for trial in trials)), key=lambda p: p["total"], default=None)
    return record
