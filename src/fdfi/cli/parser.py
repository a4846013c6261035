"""The command's options and help."""

import argparse
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from fdfi.cli import arguments, help_texts
from fdfi.cli.arguments import WholeNumbers, count, positive
from fdfi.core.version import __version__

_LIST: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_COLUMNS: dict[str, Any] = _LIST | {"metavar": "COLUMN"}
_NUMBERS: dict[str, Any] = {"nargs": "+", "action": WholeNumbers, "metavar": "N"}
_PAIRS: dict[str, Any] = _LIST | {"type": arguments.assignment}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fdfi: error: {message}. See {self.prog} --help.\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="fdfi", description=help_texts.OVERVIEW, epilog=help_texts.FIRST_STEPS)
    parser.add_argument("--version", action="version", version=f"fdfi {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    builders = {
        "importance": _importance,
        "alternatives": _alternatives,
        "transfer-entropy": _transfer_entropy,
        "demo": _demo,
    }
    for name, build in builders.items():
        texts = help_texts.COMMANDS[name]
        build(commands.add_parser(name, **texts))
    options, unknown = parser.parse_known_args(argv)
    if unknown:
        _reject(commands.choices.get(options.command, parser), unknown[0])
    if options.command is None:
        parser.print_help()
        parser.exit(2)
    options.command_line = shlex.join(["fdfi", *argv])
    return options


def _reject(parser: argparse.ArgumentParser, word: str) -> NoReturn:
    import difflib

    close = difflib.get_close_matches(word, re.findall(r"--[a-z-]+", parser.format_help()), 1)
    parser.error(f"unknown argument {word}" + (f" (did you mean {close[0]}?)" if close else ""))


def _importance(parser: argparse.ArgumentParser) -> None:
    add = _prediction_task(parser).add_argument
    add(
        "--transport",
        choices=("ot", "eot", "flow"),
        default="ot",
        help="how features are disentangled: ot (default) for roughly linear dependence, eot for "
        "skewed or bounded features, flow for curved dependence (needs torch)",
    )
    add(
        "--method",
        choices=("scpi", "cpi"),
        default="scpi",
        help="scpi (default) is the stronger test; cpi is less biased if the model fits poorly",
    )
    add(
        "--loss",
        default="squared_error",
        help="squared_error (default), absolute_error, huber, pinball, log_loss, brier or zero_one",
    )
    add("--clusters", metavar="COLUMN", help="the subject or site of repeated measurements")
    add("--weights", metavar="COLUMN", help="sampling weights")
    add(
        "--groups",
        **_LIST,
        metavar="GROUP",
        help="also test groups of features: a file with the columns feature and group, or "
        "NAME=a,b,c for each group",
    )
    add("--folds", type=positive, default=5, metavar="N", help="cross-fitting folds (default: 5)")
    add("--nsamples", type=positive, default=12, metavar="N", help="draws per row (default: 12)")
    add(
        "--alpha",
        type=arguments.rate,
        default=0.05,
        help="the false discovery rate, and the error rate of each interval (default: 0.05)",
    )
    _common(parser, "every feature's score, interval and p-values", top=30)


def _alternatives(parser: argparse.ArgumentParser) -> None:
    add = _prediction_task(parser).add_argument
    add("--rows", **_NUMBERS, required=True, help="the rows to explain, from 0, such as 0 5 10-12")
    add(
        "--threshold",
        type=float,
        metavar="T",
        help="for a numeric target, explain the probability that it is at most T",
    )
    add(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        choices=("counter", "semi", "super", "ensured", "plausible", "pareto"),
        metavar="KIND",
        help="keep only the rules of all these kinds: counter (changes the prediction), semi "
        "(weakens it), super (reinforces it), ensured (narrows its interval), plausible, pareto",
    )
    add(
        "--max-changes",
        type=positive,
        metavar="N",
        help="also try joint changes of up to N features (default: single changes, and the "
        "fewest that flip the prediction)",
    )
    add = parser.add_argument_group("constraints").add_argument
    add("--immutable", **_COLUMNS, help="features that cannot change")
    add("--increase", **_COLUMNS, help="features that can only rise")
    add("--decrease", **_COLUMNS, help="features that can only fall")
    add("--range", **_PAIRS, metavar="COLUMN=LOW:HIGH", help="bounds; either end may be empty")
    add("--levels", **_PAIRS, metavar="COLUMN=A,B", help="the levels that a row may move to")
    _common(parser, "every rule", top=None)


def _transfer_entropy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="one row per time step, in order")
    add = parser.add_argument_group("the analysis").add_argument
    add("--source", required=True, metavar="COLUMN", help="the series that may predict")
    add("--target", required=True, metavar="COLUMN", help="the series that is predicted")
    add("--condition", **_COLUMNS, help="series whose last sample is also taken as known")
    add("--trial", **_COLUMNS, help="what tells separate recordings apart")
    add(
        "--estimator",
        nargs="+",
        default=["discrete"],
        choices=("discrete", "gaussian", "ksg"),
        help="discrete (default) counts states; gaussian is for linear coupling, and ksg for any "
        "coupling of continuous series. Several become a dimension of the grid",
    )
    add(
        "--bins",
        type=positive,
        metavar="N",
        help="cut numeric series into N equally filled states (default: 3, for the discrete "
        "estimator and a series of more than 12 distinct numbers)",
    )
    add = parser.add_argument_group("the grid (each as 1 2 3, 1,2,3 or 1-3)").add_argument
    add(
        "--target-histories",
        **_NUMBERS,
        default=[1, 2],
        help="past samples of the target (default: 1-2)",
    )
    add("--source-histories", **_NUMBERS, default=[1], help="samples of the source (default: 1)")
    add(
        "--source-lags",
        **_NUMBERS,
        default=[1, 2, 3, 4],
        help="age of the newest of them (default: 1-4)",
    )
    add = parser.add_argument_group("the test").add_mutually_exclusive_group().add_argument
    add(
        "--shifts",
        type=count,
        metavar="N",
        help="how many circular shifts of the source (default: 199); 0 for no test",
    )
    add("--trial-permutations", type=positive, metavar="N", help="shuffle whole trials instead")
    _common(parser, "every specification", top=60)


def _demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("fdfi-demo"),
        metavar="FOLDER",
        help="where the data, tables, plots and reports go (default: fdfi-demo)",
    )


def _prediction_task(parser: argparse.ArgumentParser) -> Any:
    parser.add_argument("file", type=Path, metavar="FILE", help="a CSV, TSV, xlsx or Parquet file")
    group = parser.add_argument_group("the analysis")
    add = group.add_argument
    add("--target", required=True, metavar="COLUMN", help="the column to predict")
    add("--drop", **_COLUMNS, help="columns to leave out, such as those that leak the target")
    add("--features", **_COLUMNS, help="use only these columns")
    add(
        "--task",
        choices=("classification", "regression"),
        help="default: classification if the target is text or has two values",
    )
    add(
        "--model",
        choices=("forest", "extra-trees", "boosting", "linear"),
        default="forest",
        help="the scikit-learn model to fit (default: forest)",
    )
    return group


def _common(parser: argparse.ArgumentParser, rows: str, top: int | None) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--output", type=Path, metavar="CSV", help=f"write {rows}")
    add("--report", type=Path, metavar="HTML", help="write a self-contained report")
    add("--plot", type=Path, metavar="PNG", help="write the main plot (or .svg, .pdf)")
    add("--save", type=Path, metavar="FILE", help="write the result, for fdfi.load in Python")
    if top is not None:
        add(
            "--top",
            type=positive,
            default=top,
            metavar="N",
            help=f"lines to print (default: {top})",
        )
    add("--seed", type=count, default=0, metavar="N", help="the random seed (default: 0)")

    group = parser.add_argument_group("reading the file", help_texts.READING)
    add = group.add_argument
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row holds names; without them, columns are X0, X1, ...",
    )
    add("--names", **_LIST, metavar="NAME", help="a name for every column, as a b c or a,b,c")
    add("--categorical", **_COLUMNS, help="columns whose numbers are codes, not amounts")
    add(
        "--missing", **_LIST, metavar="VALUE", help="further marks of a missing value, such as -999"
    )
    add(
        "--skip-lines",
        **_NUMBERS,
        default=[],
        help="lines to ignore, counted from 1 as in an editor",
    )
    add("--separator", type=arguments.separator, metavar="CHARACTER", help="or tab, or space")
    add("--decimal", type=arguments.decimal_mark, metavar="{point,comma}", help="the decimal mark")
    add("--dates", choices=("day-first", "month-first"), help="how to read 01/02/2024")
    add("--encoding", default="utf-8", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--sheet", metavar="NAME", help="the worksheet of an xlsx file")
