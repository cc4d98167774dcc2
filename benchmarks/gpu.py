"""The GPU search against a blocked matrix product and `topk` in PyTorch. It needs a card.

    python benchmarks/gpu.py [128] [768]

Each side starts from host memory, and is timed for fit plus query: 1,000,000 normal rows, 100,000
queries and k = 10. The targets are 4x the float32 baseline and 2x the TF32 one.
"""

from functools import partial

import harness
import numpy as np
import torch

from nearkin import NearestNeighbors
from nearkin.search.gpu import pieces

N_ROWS, N_QUERIES, K = 1_000_000, 100_000, 10


def product_and_topk(rows, queries, tf32):
    torch.backends.cuda.matmul.allow_tf32 = tf32
    rows, queries = torch.from_numpy(rows).cuda(), torch.from_numpy(queries).cuda()
    halves = rows.square().sum(1) / 2
    blocks = queries.split(max(1, min(2**31, pieces.free_bytes(rows.device) // 12) // len(rows)))
    scores = (torch.addmm(halves, block, rows.T, alpha=-1) for block in blocks)
    return torch.cat([block.topk(K, largest=False).indices for block in scores]).cpu().numpy()


def seconds_on_card(job):
    def finished():
        job()
        torch.cuda.synchronize()

    finished()
    return harness.best_time(finished)[0]


def share_of_matrix_rate(rows, queries):
    """Return the filter's multiplications a second, over those of a large float16 product."""
    square = torch.randn(8192, 8192, dtype=torch.float16, device="cuda")
    peak = 8192**3 / seconds_on_card(lambda: square @ square)
    on_card = pieces.Piece(np.arange(len(rows)), rows, pieces.current_card(), True).on_card(None)
    seconds = seconds_on_card(lambda: pieces.GroupBounds(queries[:4096], *on_card))
    return 4096 * rows.size / seconds / peak


def compare(width, n_rows=N_ROWS, n_queries=N_QUERIES):
    values = np.random.default_rng(0).standard_normal((n_rows + n_queries, width), np.float32)
    rows, queries = values[:n_rows], values[n_rows:]

    def ours(device="cuda", queries=queries):
        return NearestNeighbors(K, device=device).fit(rows).kneighbors(queries)[1]

    np.testing.assert_array_equal(ours(queries=queries[:500]), ours("cpu", queries[:500]))
    seconds, exact = harness.best_time(ours)
    for name, target in (("float32", "4x"), ("TF32", "2x")):
        peer, found = harness.best_time(partial(product_and_topk, rows, queries, name == "TF32"))
        wrong = (np.sort(found) != np.sort(exact)).any(1).mean()
        times = f"{seconds:.3g} s", f"{name} {peer:.3g} s", f"{peer / seconds:.1f}x"
        harness.report(f"{width} columns", *times, target, f"wrong for {wrong:.2%} of queries")
    share = share_of_matrix_rate(rows, queries)
    harness.report(f"{width} columns", f"the filter reaches {share:.0%} of the float16 matrix rate")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs an NVIDIA GPU, and PyTorch finds none.")
    harness.main({str(width): partial(compare, width) for width in (128, 768)})
