"""The commands and their options. Every value stays text, so that no number is rounded on its way in."""

from __future__ import annotations

import argparse
import re
from typing import Any, NoReturn

from flowlab.base.errors import InputError
from flowlab.cli.models import options
from flowlab.version import __version__

_STATUS = "Exit status: 0 done, 2 bad input, 3 the digits could not be confirmed or proved, 130 interrupted."


class _Parser(argparse.ArgumentParser):
    """A parser that takes negative numbers as values, and raises an `InputError` instead of exiting."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)
        # Left to itself, argparse takes -1e-2 and -1:1:64 for options. It has no public setting for this, and
        # the form --u=-1e-2 cannot give an option several values.
        self._negative_number_matcher = re.compile(r"-([\d.]|inf|nan)", re.IGNORECASE)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def parser() -> argparse.ArgumentParser:
    run_example = "run --teacher pos --flow natural --u 1e-2 --z 1.5 --t-end 1 --digits 30 --out escape.h5"
    main = _Parser(
        prog="flowlab",
        description="Follow gradient flows of small networks near their singular sets, to checked digits.",
        epilog=f"example:\n  flowlab {run_example}\n  flowlab compare escape.h5\n\n{_STATUS}",
    )
    main.add_argument("--version", action="version", version=f"flowlab {__version__}")
    commands = main.add_subparsers(dest="command", required=True, title="commands")

    def command(name: str, summary: str, example: str, notes: str = "") -> argparse.ArgumentParser:
        epilog = f"{notes}example:\n  flowlab {example}\n\n{_STATUS}"
        return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", epilog=epilog)

    run = command("run", "follow one flow from one start", run_example)
    _add_problem(run, has_many=False)
    _add_outputs(run, "one row a step", can_save=True)

    show = command("show", "describe a saved run, sweep or training run", "show escape.h5 --plot escape.png")
    show.add_argument("file", help="an HDF5 file that flowlab wrote")
    show.add_argument(
        "--chart", help="the coordinates to show (default: those in which the run has its digits)"
    )
    _add_outputs(show, "one row a step, or a start")

    compare = command(
        "compare", "follow a saved run again in each chart", "compare escape.h5 --plot charts.png"
    )
    compare.add_argument("file", help="a run that flowlab saved")
    compare.add_argument("--charts", "--chart", nargs="+", metavar="NAME", help="default: all that apply")
    compare.add_argument(
        "--max-steps", metavar="N", help="for each chart (default: 500 + 20 times the run's)"
    )
    _add_outputs(compare, "one row a chart")

    prove = command("prove", "enclose the true solution of a saved run, and check the run", "prove escape.h5")
    prove.add_argument("file", help="a run that flowlab saved")
    prove.add_argument("--digits", metavar="N", help="of the balls (default: the run's, and at least 15)")
    prove.add_argument("--chart", help="the coordinates to show (default: the weights, if they are finite)")
    prove.add_argument("--json", action="store_true", help="write JSON, and nothing else, to standard output")

    explore = command("explore", "open the interactive companion in a browser", "explore escape.h5")
    explore.add_argument("file", nargs="?", help="a saved run, sweep or training run, for a page of its own")
    explore.add_argument(
        "--port", metavar="N", default="0", help="on this machine (default: any that is free)"
    )
    explore.add_argument("--no-browser", action="store_true", help="only print the address")
    explore.set_defaults(json=False)

    example = "sweep --teacher pos --flow plain --u=-1:1:64 --z=-3:3:64 --t-end 1e4 --out basin.h5"
    sweep = command("sweep", "follow one flow from a grid of starts", example, options.RANGES)
    _add_problem(sweep, has_many=True)
    add = sweep.add_argument_group("where it runs").add_mutually_exclusive_group().add_argument
    add("--workers", metavar="N", help="the cores to use (default: all)")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers then run the starts")
    _add_outputs(sweep, "one row a start", can_save=True)
    return main


def _add_problem(command: argparse.ArgumentParser, has_many: bool) -> None:
    options.add_model(command)

    add = command.add_argument_group("the flow").add_argument
    add("--flow", required=True, help="plain, natural, pinv, absh, momentum or adam")
    add("--damping", metavar="X", help="for natural and absh (default: 0)")
    add("--rcond", metavar="X", help="eigenvalues' cutoff, for pinv (default: 1e-9) and absh (default: 0)")
    add("--friction", metavar="X", help="for momentum (default: 1)")
    for option, default in (("tau1", "0.01"), ("tau2", "1"), ("epsilon", "1e-8")):
        add(f"--{option}", metavar="X", help=f"for adam (default: {default})")
    add("--defined-in", metavar="CHART", help="where the gradient is taken (default: weights)")

    options.add_start(command, has_many)

    add = command.add_argument_group("the end").add_argument
    add("--t-end", required=True, metavar="T", help="the time to run for")
    add("--through", action="store_true", help="continue analytically where the flow leaves weight space")
    add("--loss-below", metavar="X", help="stop when the loss falls below X")
    add("--of", metavar="plateau|start", help="take that X as a fraction of the loss there")
    add("--max-steps", metavar="N", help="stop after this many steps")

    add = command.add_argument_group("accuracy").add_argument
    add("--digits", metavar="N", help="digits of the answer, checked by a second run (default: 10)")
    add("--rtol", metavar="X", help="instead of --digits: local control, with no check")
    add("--atol", **options.NUMBERS, help="the absolute tolerance that goes with --rtol")
    add("--dense", action="store_true", help="make --rtol and --atol hold between the steps too")
    add("--floor", **options.NUMBERS, help="the size below which a coordinate's error counts as absolute")
    add("--chart", default="auto", help=f"integrate in {options.CHARTS} only")


def _add_outputs(command: argparse.ArgumentParser, rows: str, can_save: bool = False) -> None:
    add = command.add_argument_group("output").add_argument
    if can_save:
        add("--out", metavar="FILE", help="an HDF5 file; if interrupted, the same command goes on from it")
    add("--plot", metavar="FILE", help="a figure: .png, .pdf or .svg")
    add("--csv", metavar="FILE", help=f"a table, with {rows}")
    add("--json", action="store_true", help="write JSON, and nothing else, to standard output")
