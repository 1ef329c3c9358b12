"""Their help. It imports nothing heavy."""

from argparse import ArgumentParser
from typing import Any

CHARTS = "weights, overlap, blowdown, moments or step"
RANGES = """\
Any number of the start may be a range: FIRST:LAST:COUNT, or FIRST:LAST:COUNT:log for equal
ratios. Each range is an axis of the grid. With a scalar input, --u, --z, --s and --r also
take a list of values, such as 0.1,0.01.

"""
NUMBERS: Any = {"nargs": "+", "metavar": "X"}


def add_model(command: ArgumentParser) -> None:
    add = command.add_argument_group("the model").add_argument
    source = (
        command.add_argument_group("what it learns").add_mutually_exclusive_group(required=True).add_argument
    )
    source("--teacher", help="in, pos, neg, or units (v, w) such as '(2, [1, 0]), (-1, [0, 0.5])'")
    source("--data", metavar="FILE", help="a CSV or text file with one row a sample")
    add(
        "--target",
        metavar="COLUMN",
        help="the name, or the index from 0, of y in that file (default: the last)",
    )
    add("--units", metavar="M", help="the student's units (default: 2)")
    add("--fixed-outputs", **NUMBERS, help="the student's v, which then do not learn")
    add("--activation", default="erf", help="erf (the default), tanh, logistic, softplus, gelu, silu or relu")
    add("--bias", action="store_true", help="the last entry of each w is a bias")
    add("--output-bias", action="store_true", help="the last weight is added to the output")
    add("--weight-decay", default="0", metavar="X", help="add X/2 times the squared weights to the loss")


def add_start(command: ArgumentParser) -> None:
    add = command.add_argument_group("the start, by --u or by --weights").add_argument
    add("--u", **NUMBERS, help="w2 - w1, the distance from the overlap; one number for each input")
    add("--z", **NUMBERS, help="(v1 - v2)/r (default: 0)")
    add("--s", **NUMBERS, help="(v1 w1 + v2 w2)/r (default: the plateau's)")
    add("--r", **NUMBERS, help="v1 + v2 (default: the plateau's)")
    add("--others", metavar="UNITS", help="the units after the first two, written as in --teacher")
    add("--weights", **NUMBERS, help="w1, w2, ... and then v1, v2, ...")
