"""Estimate a fit's seconds on three GPUs, from its counts in the emulator and the host's time. Needs no GPU."""

import sys
import warnings
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import NamedTuple

import gpusvm
from bench.cases import CASES, expand
from bench.counting import Counts, counted
from bench.datasets import Folders
from bench.options import add_case_arguments, positive
from bench.report import print_row, table


class Card(NamedTuple):
    """The rates are assumed, and none was measured. They are what a good kernel reaches, not the peaks."""

    multiprocessors: int
    gigabytes: int
    slowdown: int  # the ratio of the peak rates in float32 and float64, as the driver reports it
    float32: float  # multiply-adds a second
    float64: float
    dgemm: float  # the same in cuBLAS, which has tensor cores for it on an H100
    int8: float  # in cuBLAS, at 60% of the tensor cores' peak
    memory: float  # bytes a second
    step: float  # seconds for a step of SMO


CARDS = {
    "H100": Card(132, 80, 2, float32=21e12, float64=11e12, dgemm=25e12, int8=590e12, memory=2.7e12, step=0.9e-6),
    "RTX4090": Card(128, 24, 64, float32=25e12, float64=0.6e12, dgemm=0.6e12, int8=200e12, memory=0.9e12, step=0.65e-6),
    "T4": Card(40, 15, 32, float32=2.3e12, float64=0.115e12, dgemm=0.115e12, int8=39e12, memory=0.25e12, step=1.4e-6),
}
# On every card: a launch with its small kernel, a wait for the device, a library call of the finish, and a copied byte.
LAUNCH_SECONDS = 25e-6
WAIT_SECONDS = 50e-6
LIBRARY_SECONDS = 500e-6
COPY_SECONDS = 1e-10

DEFAULT_CASES = ["a9a", "embeddings-svr", "collisions-50k", "news20", "fashion-20k", "covtype-100k"]
PARTS = ["host", "calls", "steps", "float32", "float64", "int8", "memory"]
WARM_UP_ROWS = 5000  # enough to have cells


def seconds(counts: Counts, card: Card) -> list[float]:
    """For each of `PARTS`. Nothing is taken to overlap."""
    calls = counts.launches * LAUNCH_SECONDS + counts.waits * WAIT_SECONDS + counts.library_calls * LIBRARY_SECONDS
    return [
        counts.host_seconds,
        calls + counts.copied_bytes * COPY_SECONDS,
        counts.serial_steps * card.step,
        counts.multiply_adds[4] / card.float32,
        counts.multiply_adds[8] / card.float64 + counts.float64_products / card.dgemm,
        counts.int8_products / card.int8,
        counts.stored_bytes / card.memory,
    ]


def add_arguments(parser: ArgumentParser) -> None:
    add_case_arguments(parser, " ".join(DEFAULT_CASES))
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS), help="(default: all)")
    parser.add_argument("--rows", type=positive(int), help="cut each case to so many")
    parser.add_argument("--predict", type=positive(int), metavar="ROWS", help="also predict so many training rows")


def run(options: Namespace) -> int:
    print("ESTIMATES: no GPU ran this. Only the counts and the host's seconds are measured.\n")
    print(table(["case", "card", "rounds", "serial steps", *PARTS, "estimate, s"], []), flush=True)
    for name in expand(options.cases or DEFAULT_CASES):
        case = CASES[name]
        try:
            data = case.load(Folders(options.data, options.fashion))
        except FileNotFoundError as error:
            sys.exit(str(error))
        data = data.sample(options.rows) if options.rows else data
        estimator = getattr(gpusvm, case.estimator)
        few = data.sample(WARM_UP_ROWS)
        for card_name in options.cards:
            card = CARDS[card_name]
            machine = card.multiprocessors, card.gigabytes << 30, card.slowdown
            with counted(*machine), warnings.catch_warnings(action="ignore"):
                estimator(**case.params, device="cuda", max_iter=1).fit(few.X, few.y)
            with counted(*machine) as counts:
                model = estimator(**case.params, device="cuda").fit(data.X, data.y)
            _print_estimate(name, card_name, counts)
            for precision in ("float64", "float32") if options.predict else ():
                model.set_params(prediction_precision=precision)
                with counted(*machine, before=partial(model.predict, few.X[:1])) as counts:
                    model.predict(data.X[: options.predict])
                _print_estimate(f"predict from {model.support_.size:,} vectors, {precision}", card_name, counts)
    return 0


def _print_estimate(job: str, card_name: str, counts: Counts) -> None:
    parts = seconds(counts, CARDS[card_name])
    figures = (f"{part:.3f}" for part in (*parts, sum(parts)))
    print_row([job, card_name, f"{counts.rounds:,}", f"{counts.serial_steps:,}", *figures])
