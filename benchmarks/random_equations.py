"""Random pulses, switches, kinks, starts at rest and narrow events, against their closed forms.

python benchmarks/random_equations.py [COUNT] [--first SEED]
"""

import argparse
import collections
import multiprocessing
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from known_equations import attempt


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", nargs="?", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    errors, refused = collections.defaultdict(list), collections.Counter()
    with multiprocessing.get_context("spawn").Pool() as pool:
        for seed, (family, outcome) in zip(seeds, pool.imap(attempt, seeds, 5), strict=True):
            if isinstance(outcome, str):
                refused[family] += 1
            else:
                errors[family].append(outcome)
            if isinstance(outcome, str) or not outcome <= 1:
                print(f"seed {seed}, {family}: {outcome}", flush=True)
    print(f"\n{'family':22}{'answered':>9}{'refused':>9}   largest error, as a part of what is allowed")
    for family in sorted({*errors, *refused}):
        print(f"{family:22}{len(errors[family]):9}{refused[family]:9}   {max(errors[family], default=0):.2g}")
    wrong = sum(not error <= 1 for listed in errors.values() for error in listed)
    print(f"\n{wrong} wrong and {refused.total()} refused, of {options.count}")
    return int(wrong > 0 or refused.total() >= options.count / 100)


if __name__ == "__main__":
    sys.exit(main())
