"""The flags that commands share. Short ones are LIBSVM's."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

# In the order of LIBSVM's numbers.
ESTIMATORS = {"c-svc": "SVC", "nu-svc": "NuSVC", "one-class": "OneClassSVM", "epsilon-svr": "SVR", "nu-svr": "NuSVR"}
KERNELS = ["linear", "poly", "rbf", "sigmoid", "precomputed"]
# The rest of the table of kernels, which --help would need NumPy to read.
OTHER_KERNELS = ["exponential", "tanimoto", "cosine", "laplacian", "chi2", "intersection"]


def flag(names: str, metavar: str | None, text: str, **settings: Any) -> Any:
    return Option(*names.split(), metavar=metavar, help=text, **settings)


def numbered(names: str, metavar: str, choices: list[str], *unnumbered: str, more: str, several: bool = False) -> Any:
    """A choice by name, or by LIBSVM's number. `several` allows a list, with commas."""
    by_number = {str(number): name for number, name in enumerate(choices)}
    listing = ", ".join([*(f"{number} or {name}" for number, name in by_number.items()), *unnumbered])

    def one(word: str) -> str:
        if (name := by_number.get(word, word)) not in (*choices, *unnumbered):
            raise BadParameter(f"{word!r} is not one of {listing}.")
        return name

    def parse(words: str) -> str:
        return ",".join(dict.fromkeys(map(one, words.split(",")))) if several else one(words)

    return flag(names, metavar, f"{listing}. {more}", parser=parse)


def switch(names: str, text: str) -> Any:
    return flag(names, "0|1", text, min=0, max=1)


def _device(word: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", word):
        raise BadParameter(f"{word!r} is not auto, cpu, cuda or cuda:N.")
    return word


def _rule(word: str) -> tuple[str, float | None]:
    if word in ("corner", "f1"):
        return word, None
    if found := re.fullmatch(r"(sensitivity|specificity|precision)=(1(\.0*)?|0?\.[0-9]+|0)", word):
        return found[1], float(found[2])
    raise BadParameter(
        f"{word!r} is not corner, f1, or sensitivity, specificity or precision with a rate from 0 to 1, "
        "as in sensitivity=0.95."
    )


def name_or_position(word: str) -> str | int:
    return int(word) if re.fullmatch(r"-?[1-9][0-9]*|0", word) else word


STREAM = "-"  # standard input or output

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A LIBSVM, CSV, TSV, Parquet or .npz file, sklearn:NAME, or - for standard input.",
    ),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model in gpusvm's format or LIBSVM's.")]
NewModel = Annotated[
    Path | None, Argument(metavar="MODEL", help="Where to save. By default DATA's name plus .model, in this folder.")
]
Json = Annotated[bool, flag("--json", None, "Print the result as JSON.")]
Html = Annotated[Path | None, flag("--html", "FILE", "Write the report as one self-contained page, with plots.")]
Positive = Annotated[
    str | None, flag("--positive", "LABEL", "The class that matters or, for a one-class model, the anomalies' label.")
]
SampleWeight = Annotated[
    str | None, flag("--sample-weight", "COLUMN", "Weight the rows by this column, which isn't a feature.")
]


@dataclass
class Reading:
    target: Annotated[
        list[str] | None,
        flag("--target", "COLUMN", "A table's label column: a name, a position from 1, or -1. Repeat it for several."),
    ] = None
    header: Annotated[
        bool | None,
        flag("--header/--no-header", None, "Whether the first line names the columns. By default its cells decide."),
    ] = None
    format: Annotated[
        str | None, flag("--format", "NAME", "libsvm, csv, tsv, parquet or npz. By default the suffix decides.")
    ] = None
    delimiter: Annotated[str | None, flag("--delimiter", "CHAR", "Between fields; \\t is a tab.")] = None
    decimal: Annotated[str | None, flag("--decimal", "CHAR", "The decimal mark, . or ,")] = None
    encoding: Annotated[str | None, flag("--encoding", "NAME", "The text's encoding, such as cp1252.")] = None

    @property
    def columns(self) -> Any:
        """One target's name or position, several targets' names, or None."""
        names = list(dict.fromkeys(self.target or []))
        if len(names) == 1:
            return name_or_position(names[0])
        return names or None


@dataclass
class Running:
    device: Annotated[str, flag("--device", "NAME", "auto, cpu, cuda or cuda:N.", parser=_device)] = "auto"
    threads: Annotated[int | None, flag("--threads", "N", "CPU threads. Every core by default.", min=1)] = None
    quiet: Annotated[bool, flag("-q --quiet", None, "No progress, notes or summary.")] = False
    as_json: Json = False


@dataclass
class Fitting:
    given_type: Annotated[str | None, numbered("-s --type", "TYPE", list(ESTIMATORS), more="By default c-svc.")] = None
    kernel: Annotated[
        str, numbered("-t --kernel", "KERNEL", KERNELS, *OTHER_KERNELS, more="tune takes a list.", several=True)
    ] = "rbf"
    degree: Annotated[int, flag("-d --degree", "N", "Of the polynomial kernel.", min=0)] = 3
    coef0: Annotated[float, flag("-r --coef0", "X", "The constant in the poly and sigmoid kernels.")] = 0.0
    cache_size: Annotated[
        float | None, flag("-m --cache-size", "MB", "Kernel cache. By default a share of the free memory.")
    ] = None
    tol: Annotated[float, flag("-e --tol", "X", "The largest violation of optimality that may remain.")] = 0.001
    shrinking: Annotated[int, switch("-h --shrinking", "Set aside the variables that have settled.")] = 1
    probability: Annotated[int, switch("-b --probability", "Fit probabilities too, or a regression's error scale.")] = 0
    weights: Annotated[
        list[str] | None,
        flag("--weight", "LABEL=X", "Multiply a class's C by X; also written -wLABEL X. Repeat it, or say balanced."),
    ] = None
    scale: Annotated[
        bool | None,
        flag(
            "--scale/--no-scale",
            None,
            "Scale the columns. By default train scales tables, and tune most data.",
        ),
    ] = None
    drop: Annotated[list[str] | None, flag("--drop", "COLUMN", "Leave out a table's column. Repeat it.")] = None
    text: Annotated[
        list[str] | None, flag("--text", "COLUMN", "Take a column's numbers as codes, and encode them. Repeat it.")
    ] = None
    sample_weight: SampleWeight = None
    groups: Annotated[
        str | None, flag("--groups", "COLUMN", "Keep the rows that share this column's value in one fold.")
    ] = None
    positive: Positive = None
    metric: Annotated[
        str | None, flag("--metric", "NAME", "A scikit-learn scorer for the cross-validation, such as f1 or roc_auc.")
    ] = None
    threshold: Annotated[
        Any,
        flag(
            "--threshold",
            "RULE[=RATE]",
            "Choose where the scores are cut: corner, f1, or sensitivity, specificity or precision with a rate.",
            parser=_rule,
        ),
    ] = None
    libsvm: Annotated[bool, flag("--libsvm", None, "Write MODEL in LIBSVM's format, for svm-predict.")] = False
    seed: Annotated[int, flag("--seed", "N", "Draws the folds.", min=0, max=2**32 - 1)] = 0
    max_time: Annotated[float | None, flag("--max-time", "SECONDS", "Stop each fit after this long.")] = None
    checkpoint: Annotated[
        Path | None, flag("--checkpoint", "FILE", "Keep progress here; the same command resumes from it.")
    ] = None

    @property
    def svm_type(self) -> str:
        return self.given_type or "c-svc"


def with_long_weights(words: list[str]) -> list[str]:
    """LIBSVM's `-w1 2` has the label in the flag's name, which no parser takes."""
    if words[0] not in ("train", "tune"):
        return words
    rest = iter(words)
    result = []
    for word in rest:
        if word == "--":
            result += [word, *rest]
        elif word.startswith("-w"):
            result.append(f"--weight={word[2:]}={next(rest, '')}")
        else:
            result.append(word)
    return result
