"""flowlab beside its peers at equal achieved error, with work–precision diagrams.

python benchmarks/speed.py [WORKLOAD ...] [--out DIR]
"""

import argparse
import contextlib
import ctypes
import json
import math
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure
from measuring import Result, by_solver, fastest, measure
from workloads import OWN_FIELD, WORKLOADS

from flowlab.results.plots.style import COLOURS


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Peers in C and Fortran write their complaints straight to the file descriptors."""
    sys.stdout.flush()
    kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with open(os.devnull, "w") as nowhere:
        for descriptor in kept:
            os.dup2(nowhere.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        for descriptor, original in kept.items():
            os.dup2(original, descriptor)
            os.close(original)


def report(name: str, results: list[Result]) -> None:
    for error, target in WORKLOADS[name].targets.items():
        bests = fastest(results, error)
        ours = bests["flowlab"].seconds if bests["flowlab"] else math.inf
        print(f"\n{name} to {error:g}")
        for solver, best in bests.items():
            if best is None:
                least = min((r.error for r in by_solver(results)[solver] if r.error < math.inf), default=None)
                print(
                    f"  {solver:32}",
                    "fails" if least is None else f"not reached; its least error is {least:.1g}",
                )
            else:
                note = f"rtol {best.rtol:g}" + "  extrapolated" * best.is_extrapolated
                print(f"  {solver:32}{best.seconds * 1e3:12.4g} ms {best.seconds / ours:10.3g}×  {note}")
        rivals = [b.seconds for s, b in bests.items() if b and not s.startswith("flowlab") and s != OWN_FIELD]
        if not rivals:
            print("  no stiff peer reaches the error")
            continue
        ratio = min(rivals) / ours
        verdict = "met" if ratio >= target else "MISSED"
        print(f"  {ratio:.3g}× the fastest peer; the target of {target:g}× is {verdict}")


def draw(measured: dict[str, list[Result]], path: Path) -> None:
    figure = Figure(figsize=(12, 7.6), layout="constrained")
    solvers = list(dict.fromkeys(result.solver for results in measured.values() for result in results))
    lines = {}
    for axes, (name, results) in zip(figure.subplots(2, 3).flat, measured.items(), strict=False):
        for solver, trials in by_solver(results).items():
            # Only the settings that no other of the same solver beats in both time and error.
            front = [r for r in trials if 0 < r.error < 0.1]
            front = [r for r in front if not any(o.error < r.error and o.seconds < r.seconds for o in front)]
            front.sort(key=lambda r: r.error)
            k, is_guess = solvers.index(solver), trials[0].is_extrapolated
            style = {
                "color": [*COLOURS, "0.5", "k", "saddlebrown"][k],
                "marker": "osD^v<>Px"[k],
                "markersize": 4,
                "linewidth": 2.2 if k == 0 else 1.1,
            }
            axes.loglog(
                [r.error for r in front], [r.seconds for r in front], ":" if is_guess else "-", **style
            )
            (lines[solver],) = axes.plot([], [], **style)
        for error in WORKLOADS[name].targets:
            axes.axvline(error, color="0.85", zorder=0)
        axes.set(title=name, xlabel="achieved error", ylabel="seconds")
    figure.legend(
        lines.values(),
        lines,
        loc="outside lower center",
        ncols=5,
        title="dotted lines are extrapolated",
        frameon=False,
    )
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)}; all by default"
    )
    parser.add_argument("--out", type=Path, default=Path("data/runs/benchmarks"))
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"unknown workload {unknown.pop()}")
    options.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    measured = {}
    for name in options.workloads or WORKLOADS:
        with silenced():
            measured[name] = measure(list(WORKLOADS[name].settings()))
        report(name, measured[name])
        (options.out / f"{name}.json").write_text(json.dumps([asdict(r) for r in measured[name]], indent=1))
    draw(measured, options.out / "work-precision.png")
    print(f"\nThe diagrams are in {options.out / 'work-precision.png'}")


if __name__ == "__main__":
    main()
