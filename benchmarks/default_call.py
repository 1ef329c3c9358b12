"""The default call, which checks 10 digits, beside an unchecked run and beside numbalsoda's.

python benchmarks/default_call.py
"""

import functools
import warnings

from calls import call_of
from measuring import Setting, best_times, fastest, measure
from speed import silenced
from workloads import SCALES, published_peers


def main() -> None:
    warnings.simplefilter("ignore")
    print("ms       default  rtol=1e-10  ratio (at most 4)  numbalsoda to 1e-10  its ratio (target 1)")
    for name in ("W1", "W2", *SCALES):
        call = call_of(name)
        default, unchecked = best_times(call, functools.partial(call, rtol=1e-10))
        print(f"{name:8}{default * 1e3:8.2f}{unchecked * 1e3:12.2f}{default / unchecked:19.1f}", end="")
        if name in SCALES:
            ours = Setting("flowlab", 0, call, lambda _: 0)
            with silenced():
                results = measure([ours, *published_peers(name, ["numbalsoda"])])
            ours, peer = (best.seconds for best in fastest(results, 1e-10).values())
            print(f"{peer * 1e3:21.2f}{peer / ours:22.2f}", end="")
        print()


if __name__ == "__main__":
    main()
