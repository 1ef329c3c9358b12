"""The command line's options for models and starts. This module imports nothing heavy."""

import functools
from argparse import ArgumentParser, BooleanOptionalAction
from typing import TypedDict

CHARTS = "weights, overlap, blowdown, moments or step"
RANGES = """\
Any number of the start may be a range: FIRST:LAST:COUNT, or FIRST:LAST:COUNT:log for equal
ratios. Each range is an axis of the grid. With a scalar input, --u, --z, --s and --r also
take a list of values, such as 0.1,0.01.

"""


class _Numbers(TypedDict):
    nargs: str
    metavar: str


# The settings of an option that takes a list of numbers.
NUMBERS: _Numbers = {"nargs": "+", "metavar": "X"}


def add_model(command: ArgumentParser) -> None:
    """Add the options that describe a model, and what it learns from."""
    group = command.add_argument_group("what the model learns")
    source, add = group.add_mutually_exclusive_group(required=True).add_argument, group.add_argument
    source("--teacher", help="in, pos, neg, or units (v, w) such as '(2, [1, 0]), (-1, [0, 0.5])'")
    source("--data", metavar="FILE", help="a CSV or text file with one row a sample")
    source("--truth", help="a mixture's components (share, mean), such as '(0.3, -0.5), (0.7, 0.4)'")
    add_columns = functools.partial(add, nargs="+", action="extend", metavar="COLUMN")
    add_columns("--target", help="the name, or the index from 0, of y in the file (default: the last)")
    add_columns("--inputs", help="the same for x (default: all the others)")

    add = command.add_argument_group(
        "the model: a perceptron, unless --layers or --components is given"
    ).add_argument
    add("--layers", nargs="+", metavar="N", help="a network's sizes, from inputs to outputs, such as 4,8,3")
    add("--loss", help="a network's: squared (the default) or cross_entropy")
    add("--components", metavar="K", help="those of a mixture of unit normals (default: 2)")
    add("--units", metavar="M", help="a perceptron's units (default: 2)")
    add("--fixed-outputs", **NUMBERS, help="its v, which then do not learn")
    add("--output-bias", action="store_true", default=None, help="its last weight is added to the output")
    add(
        "--activation",
        help="erf (a perceptron's), tanh (a network's), logistic, softplus, gelu, silu, relu, linear",
    )
    add("--bias", action=BooleanOptionalAction, help="by default a network has biases, and a perceptron none")
    add("--weight-decay", metavar="X", help="add X/2 times the squared weights to the loss")


def add_start(command: ArgumentParser, has_many: bool) -> None:
    """Add the options that give a start or, with `has_many`, the starts of a sweep."""
    add = command.add_argument_group(
        "the start: by --weights, a perceptron's by --u, or a network's at random"
    ).add_argument
    add(
        "--weights",
        **NUMBERS,
        help="in the model's order; a perceptron's are w1, w2, ... and then v1, v2, ...",
    )
    add("--u", **NUMBERS, help="w2 - w1, the distance from the overlap; one number for each input")
    add("--z", **NUMBERS, help="(v1 - v2)/r (default: 0)")
    add("--s", **NUMBERS, help="(v1 w1 + v2 w2)/r (default: the plateau's)")
    add("--r", **NUMBERS, help="v1 + v2 (default: the plateau's)")
    add("--others", metavar="UNITS", help="the units after the first two, written as in --teacher")
    add("--scale", metavar="X", help="the spread of random weights (default: 1/sqrt of a layer's inputs)")
    add("--seed", metavar="N", help="that of the random weights (default: 0)")
    if has_many:
        add("--starts", metavar="N", help="the number of random starts")
