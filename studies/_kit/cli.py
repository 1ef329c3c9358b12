"""The command line of `python -m studies`, and of a study run as a script."""

from __future__ import annotations

import argparse
import io
import json
import sys
import tempfile
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from flowlab import InputError
from studies._kit import wording
from studies._kit.formulas import plain
from studies._kit.report import write_report
from studies._kit.runner import DEFAULT_OUT, Result, Settings, run_all
from studies._kit.study import Study, discover

SURPRISE, BAD_INPUT, INTERRUPTED = 1, 2, 130


def run_script(file: str) -> NoReturn:
    """Run the study in `file`, which may lie outside this package."""
    study = Study.read(Path(file).resolve())
    sys.exit(main(available={study.name: study}))


def main(argv: Sequence[str] | None = None, available: Mapping[str, Study] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output may have an encoding that lacks the symbols of mathematics.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parser().parse_args(argv)
        studies = _select(arguments.names, discover() if available is None else available)
        if arguments.list:
            _list(studies, arguments.json)
            return 0
        settings = Settings(arguments.out, arguments.quick, arguments.offline, arguments.seed)
        _check(settings)
        return _run(studies, settings, arguments.json)
    except (InputError, OSError) as error:
        print(f"studies: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("studies: interrupted; the finished studies' files are kept", file=sys.stderr)
        return INTERRUPTED


class _OneLineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _parser() -> argparse.ArgumentParser:
    parser = _OneLineParser(
        prog="python -m studies",
        description="Run studies, check their claims and write one HTML report.",
        epilog="Exit status: 1 if a claim did not come out as expected or a study failed; 2 for bad input.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="the studies to run (default: all)")
    add("--out", type=Path, default=DEFAULT_OUT, metavar="DIR", help="where files go (default: %(default)s)")
    add("--quick", action="store_true", help="smaller samples and coarser grids")
    add("--offline", action="store_true", help="analyse the files stored in DIR, and compute nothing")
    add("--seed", type=int, default=0, help="for the random samples (default: %(default)s)")
    add("--list", action="store_true", help="list the studies and stop")
    add("--json", action="store_true", help="write the claims, or the list, as JSON")
    return parser


def _select(names: Sequence[str], available: Mapping[str, Study]) -> list[Study]:
    for name in names:
        if name not in available:
            raise InputError(f"no study is named {name!r}; expected one of {', '.join(available)}")
    return [study for name, study in available.items() if name in names or not names]


def _check(settings: Settings) -> None:
    if not 0 <= settings.seed < 2**63:
        raise InputError(f"--seed is {settings.seed}; expected an integer from 0 to 2^63 − 1")
    try:
        settings.out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=settings.out).close()
    except OSError as error:
        raise InputError(f"--out is {settings.out} ({error.strerror}); expected a writable folder") from error


def _list(studies: Sequence[Study], as_json: bool) -> None:
    if as_json:
        rows = [{"name": s.name, "title": plain(s.title), "question": plain(s.question)} for s in studies]
        print(json.dumps(rows, indent=2))
    else:
        for study in studies:
            print(f"{study.name:<18} {plain(study.title)}")


def _run(studies: Sequence[Study], settings: Settings, as_json: bool) -> int:
    results = []
    for result in run_all(studies, settings):
        results.append(result)
        if result.failure:
            print(f"{result.traceback}{result.study.name}: {result.failure}", file=sys.stderr)
        elif not as_json:
            _print_findings(result)
    results.sort(key=lambda result: studies.index(result.study))
    if as_json:
        print(claims_as_json(results))
    # With nothing to show, leave an earlier report as it is.
    if not all(result.failure for result in results):
        print(_summary(results, write_report(results, settings.out)), file=sys.stderr if as_json else None)
    if any(result.lacks_files for result in results):
        return BAD_INPUT
    return SURPRISE if any(result.surprises for result in results) else 0


def claims_as_json(results: Sequence[Result]) -> str:
    """One JSON array with an object for each claim of each study."""
    rows = [
        {"study": result.study.name, **asdict(claim), "name": plain(claim.name)}
        for result in results
        for claim in result.claims
    ]
    return json.dumps(rows, indent=2, allow_nan=False)


def _print_findings(result: Result) -> None:
    print(f"{result.study.name}: {plain(result.study.title)}")
    for claim in result.claims:
        values = f"{wording.measured(claim)} against {wording.predicted(claim)} ({claim.criterion})"
        print(f"  {wording.verdict(claim):<19} {plain(claim.name)}: {values}")
    paragraphs = "\n\n".join(textwrap.fill(text, 100) for text in plain(result.answer).split("\n\n"))
    print("", textwrap.indent(paragraphs, "  "), "", sep="\n", flush=True)


def _summary(results: Sequence[Result], report: Path) -> str:
    total = sum(len(result.claims) for result in results)
    surprises = [f"{result.study.name}: {claim.name}" for result in results for claim in result.surprises]
    lines = [f"{total - len(surprises)} of {total} claims came out as expected."]
    lines += [f"Not as expected: {plain(surprise)}" for surprise in surprises]
    lines += [f"Figure: {figure.png} (and .pdf)" for result in results for figure in result.figures]
    return "\n".join([*lines, f"Report: {report}"])
