"""Do proofs contain the truth? Give the number of seeded problems, by default 1,000."""

import collections
import sys
from pathlib import Path

import joblib

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from provable import attempt

if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 1000)
    results = joblib.Parallel(n_jobs=-1)(joblib.delayed(attempt)(seed) for seed in seeds)
    for seed, (family, verdict) in zip(seeds, results, strict=True):
        if verdict != "contains":
            print(f"seed {seed}, {family}: {verdict}")
    counts = collections.Counter(verdict for _, verdict in results)
    print(f"{counts['contains']} of {len(seeds)} contain the truth, and {counts['MISSES']} miss it.")
    sys.exit(counts["MISSES"] > 0)
