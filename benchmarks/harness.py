"""What the benchmarks share: fair conditions for the peers, timing, and one form of result.

Import this before NumPy. A benchmark module defines ``CASES``, a dict from a name to a function
that checks its answers and prints its figures, and ends with ``main(CASES)``.
"""

import os
import sys
import time
from pathlib import Path

if "OPENBLAS_CORETYPE" in os.environ:  # a preset kernel would slow the peers down
    cpu = Path("/proc/cpuinfo")
    wide = cpu.exists() and "avx512f" in cpu.read_text() and "LIMITED_TO_AVX2" not in os.environ
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if wide else "Haswell"
    os.environ.pop("OPENBLAS_L2_SIZE", None)

DATA = Path(os.environ.get("NEARKIN_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
SLOW = 5.0


def best_time(job, slow=SLOW):
    """Return the least seconds of three runs, and the result. A ``slow`` job is run once."""
    times = []
    time.sleep(0.25)  # the last job's OpenMP or BLAS threads may still be spinning
    while len(times) < 3 and min(times, default=0) < slow:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def compare(name, ours, peers, check, target, slow=SLOW):
    """Time ``ours`` and each of the ``peers``, and print the fastest peer's time over ours.

    ``check(our_result, fastest_peer_result)`` raises if the answers are wrong.
    """
    ours()  # compile
    seconds, result = best_time(ours)
    timed = {}
    for peer, job in peers.items():  # one that is far behind another needs no second run
        timed[peer] = best_time(job, min([slow, *(2 * best for best, _ in timed.values())]))
    peer = min(timed, key=lambda peer: timed[peer][0])
    check(result, timed[peer][1])
    ratio = timed[peer][0] / seconds
    report(name, f"{seconds:.3g} s", f"{peer} {timed[peer][0]:.3g} s", f"{ratio:.1f}x", target)
    return ratio


def report(*cells):
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compile_the_tree():
    """A short job takes the tree only if that is compiled, so compile it for both float types."""
    import numpy as np

    from nearkin import NearestNeighbors

    for dtype in np.float32, np.float64:
        NearestNeighbors(1, algorithm="scan").fit(np.eye(2, dtype=dtype)).kneighbors()


def main(cases, warm=True):
    """Run the cases whose names contain a word on the command line, or all of them."""
    if warm:
        compile_the_tree()
    for name, case in cases.items():
        if len(sys.argv) == 1 or any(word in name for word in sys.argv[1:]):
            case()
