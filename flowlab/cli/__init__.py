"""The `flowlab` command. Nothing heavy is imported before the arguments are read, so `--help` is quick."""

from __future__ import annotations

import io
import json
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from flowlab.base.errors import AccuracyError, FlowWarning, InputError
from flowlab.base.text import printable
from flowlab.cli.parser import parser

BAD_INPUT, INACCURATE, INTERRUPTED, PIPE_CLOSED = 2, 3, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default the process's, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    given = Namespace(words=list(sys.argv[1:] if argv is None else argv), out=None)
    try:
        _perform(parser().parse_args(given.words, given))
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (InputError, OSError) as error:
        _tell(error)
        return BAD_INPUT
    except AccuracyError as error:
        kept = f" The best run is in {given.out}." if given.out and error.run else ""
        _tell(str(error).removesuffix(" The best run is this error's .run") + kept)
        return INACCURATE
    except KeyboardInterrupt:
        is_kept = given.out and os.path.isfile(given.out)
        _tell(f"interrupted; the same command goes on from {given.out}" if is_kept else "interrupted")
        return INTERRUPTED
    return 0


def _perform(given: Namespace) -> None:
    from flowlab.cli import commands

    with warnings.catch_warnings():
        warnings.simplefilter("default", FlowWarning)
        warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
        facts, text = getattr(commands, given.command)(given)
    print(json.dumps(facts, indent=2, allow_nan=False) if given.json else text, flush=True)


def _tell(message: object) -> None:
    print(f"flowlab: {printable(message)}", file=sys.stderr)
