"""Running studies, so that the failure of one costs only that one."""

from __future__ import annotations

import contextlib
import io
import shlex
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

import joblib
import matplotlib
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from matplotlib.text import Text

import flowlab as fl
from studies._kit.claims import Claim, equal
from studies._kit.files import Output, Stored, UnusableFile
from studies._kit.findings import ClaimGroup, Findings, Misprint, OpenQuestion, Plate
from studies._kit.study import Study
from studies._kit.style import RC_PARAMS
from studies._kit.terms import Term

DEFAULT_OUT = Path("data/runs")
PROVENANCE = "_provenance"
ONE_BLAS_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS")}


@dataclass(frozen=True)
class Settings:
    out: Path = DEFAULT_OUT
    quick: bool = False
    offline: bool = False
    seed: int = 0

    def command(self, study: Study) -> str:
        """The command that computes the study's files."""
        words = study.command
        words += ["--out", str(self.out)] * (self.out != DEFAULT_OUT)
        words += ["--quick"] * self.quick
        words += ["--seed", str(self.seed)] * (self.seed != 0)
        return shlex.join(words)


@dataclass(frozen=True)
class SavedFigure:
    """A figure on disk. `inches` is its width, and `labels` are all the texts drawn in it."""

    png: Path
    pdf: Path
    caption: str
    inches: float
    labels: Sequence[str]
    groups: Sequence[ClaimGroup]

    @property
    def claims(self) -> list[Claim]:
        return [claim for group in self.groups for claim in group.claims]


@dataclass(frozen=True)
class Result:
    """A study's findings with the figures on disk, or its failure."""

    study: Study
    command: str
    claims: Sequence[Claim]
    answer: str = ""
    figures: Sequence[SavedFigure] = ()
    misprints: Sequence[Misprint] = ()
    open_questions: Sequence[OpenQuestion] = ()
    terms: Sequence[Term] = ()
    files: Sequence[Path] = ()
    computed: str = ""
    failure: str = ""
    traceback: str = ""
    lacks_files: bool = False

    @property
    def surprises(self) -> list[Claim]:
        return [claim for claim in self.claims if not claim.as_expected]


def run_all(studies: Sequence[Study], settings: Settings) -> Iterator[Result]:
    """Run the studies, and yield each result as soon as it is ready.

    A lone study runs in this process, where a debugger reaches it. Several get a process each.
    """
    if len(studies) == 1:
        yield run(studies[0], settings, sys.stderr)
    else:
        pool = joblib.Parallel(n_jobs=-1, backend="threading", batch_size=1, return_as="generator_unordered")
        yield from pool(joblib.delayed(_run_in_subprocess)(study, settings) for study in studies)


def run(study: Study, settings: Settings, log: TextIO | None = None) -> Result:
    """Compute a study, unless offline, and analyse it. Lines that say what is being done go to `log`."""

    def progress(message: str) -> None:
        if log:
            log.write(f"{study.name}: {message} ...\n")
            log.flush()

    try:
        # Standard output belongs to the claims.
        with contextlib.redirect_stdout(sys.stderr):
            module = study.load()
            if not settings.offline:
                progress("computing")
                _compute(module.compute, settings.out / study.name, settings, progress)
                progress("checking the claims and drawing the figures")
            return _analyse(study, module.analyse, settings)
    except Exception as error:
        if settings.offline and isinstance(error, UnusableFile):
            advice = f"{error}; make it with: {settings.command(study)}"
            return replace(_failed(study, settings, advice), lacks_files=True)
        failure = _failed(study, settings, f"{type(error).__name__}: {error}")
        return replace(failure, traceback=traceback.format_exc())


def _compute(
    compute: Callable[[Output], None], folder: Path, settings: Settings, progress: Callable[[str], None]
) -> None:
    """Compute into a scratch folder, and then move the files, so that an interrupted run replaces none."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        output = Output(Path(scratch), settings.quick, settings.seed, progress)
        started = time.perf_counter()
        compute(output)
        seconds = time.perf_counter() - started
        output.save(PROVENANCE, quick=output.quick, seed=output.seed, seconds=seconds, version=fl.__version__)
        for path in list(output.folder.iterdir()):
            path.replace(folder / path.name)


def _analyse(study: Study, analyse: Callable[[Stored], Findings], settings: Settings) -> Result:
    stored = Stored(settings.out / study.name)
    with matplotlib.rc_context(RC_PARAMS):
        findings = analyse(stored)
        figures = [_save(plate, stored.folder) for plate in findings.figures]
    files = sorted(stored.opened)
    origin = stored.load(PROVENANCE)
    as_computed = replace(settings, quick=bool(origin["quick"]), seed=int(origin["seed"]))
    return Result(
        study,
        as_computed.command(study),
        findings.claims,
        findings.answer,
        figures,
        findings.misprints,
        findings.open_questions,
        findings.terms,
        files,
        computed=f"Computed at the {'quick' if as_computed.quick else 'full'} size by flowlab "
        f"{origin['version']} in {origin['seconds']:.1f} s.",
    )


def _save(plate: Plate, folder: Path) -> SavedFigure:
    png, pdf = folder / f"{plate.name}.png", folder / f"{plate.name}.pdf"
    plate.figure.savefig(png)
    plate.figure.set_layout_engine("none")  # laying out is half the cost of a save, and is done
    plate.figure.savefig(pdf, metadata={"CreationDate": None})
    labels = sorted({text.get_text() for text in plate.figure.findobj(Text)})
    return SavedFigure(png, pdf, plate.caption, plate.figure.get_figwidth(), labels, plate.groups)


def _failed(study: Study, settings: Settings, message: str) -> Result:
    """The result of a study that failed: one claim that does not hold, so that the JSON shows it too."""
    return Result(study, settings.command(study), [equal("the study runs", "yes", message)], failure=message)


def _run_in_subprocess(study: Study, settings: Settings) -> Result:
    """Run a study in a new process, so that a crash in compiled code ends no other study."""
    with ProcessPoolExecutor(max_workers=1, env=ONE_BLAS_THREAD) as executor:
        try:
            result, messages = executor.submit(_run_collecting_warnings, study, settings).result()
        except BrokenProcessPool:
            return _failed(study, settings, "its process died: it crashed or ran out of memory")
    if messages:
        print(f"{study.name}: {messages.rstrip()}", file=sys.stderr)
    return result


def _run_collecting_warnings(study: Study, settings: Settings) -> tuple[Result, str]:
    """Run a study, and return what it wrote to standard error. Only the lines of progress appear at once."""
    log = sys.stderr
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        return run(study, settings, log), messages.getvalue()
