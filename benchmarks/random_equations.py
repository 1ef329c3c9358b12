"""Random equations against their closed forms.

python benchmarks/random_equations.py [COUNT] [--first SEED] [--only features|growth|networks|models|sweeps]

`features` are pulses, switches, kinks, starts at rest and narrow events. `growth` are saddles, foci, delayed
bifurcations, decay and regrowth, and non-normal growth. `networks` are deep linear ones, from small starts.
`models` are users' own, with narrow features and kinks, under several flows. `sweeps` take three starts of
each.
"""

import argparse
import collections
import functools
import multiprocessing
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import growing_errors
import known_equations
import known_models

KINDS = {
    "features": known_equations.attempt,
    "growth": functools.partial(growing_errors.attempt, families=growing_errors.EQUATIONS),
    "networks": functools.partial(growing_errors.attempt, families=growing_errors.NETWORKS),
    "models": known_models.attempt,
    "sweeps": functools.partial(known_models.attempt, count=3),
}


def timed(task: tuple[str, int]) -> tuple[str, float | str, float]:
    began = time.process_time()
    return *KINDS[task[0]](task[1]), time.process_time() - began


def report(kind: str, seeds: range) -> bool:
    """Whether none is wrong and fewer than 1 % are refused."""
    errors, seconds, refused = (
        collections.defaultdict(list),
        collections.defaultdict(list),
        collections.Counter(),
    )
    with multiprocessing.get_context("spawn").Pool() as pool:
        outcomes = pool.imap(timed, [(kind, seed) for seed in seeds], 5)
        for seed, (family, outcome, duration) in zip(seeds, outcomes, strict=True):
            seconds[family].append(duration)
            if isinstance(outcome, str):
                refused[family] += 1
            else:
                errors[family].append(outcome)
            if isinstance(outcome, str) or not outcome <= 1:
                print(f"seed {seed}, {family}: {outcome}", flush=True)
    print(
        f"\n{'family':22}{'answered':>9}{'refused':>9}{'error/allowed':>15}{'median s':>10}{'slowest s':>11}"
    )
    for family, times in sorted(seconds.items()):
        counts = f"{len(errors[family]):9}{refused[family]:9}{max(errors[family], default=0):15.2g}"
        print(f"{family:22}{counts}{statistics.median(times):10.2f}{max(times):11.1f}")
    wrong = sum(not error <= 1 for listed in errors.values() for error in listed)
    print(f"\n{kind}: {wrong} wrong and {refused.total()} refused, of {len(seeds)}\n")
    return wrong == 0 and refused.total() < len(seeds) / 100


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", nargs="?", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--only", choices=KINDS)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    verdicts = [report(kind, seeds) for kind in ([options.only] if options.only else KINDS)]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
