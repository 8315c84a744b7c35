#!/usr/bin/env python3
"""Fits pairs of runs that were recorded on A40 GPUs, and predicts all the other runs of the same server.

    bench/recorded.py target/release/tokenlag RUNS

RUNS has the folders a40x1 and a40x4, with files of `vllm bench serve --save-detailed` named as G1_r2_rep1.json.gz.
It fails if a pair misses its target.
"""

import argparse
import gzip
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from scores import FIGURES, Score
from servers import summary_of

# The rates of the two runs, and the median error that is allowed. `inf` is a burst.
PAIRS = [(("2", "inf"), 0.05), (("5", "inf"), 0.05), (("2", "8"), 0.07), (("1", "4"), 0.07), (("3", "6"), 0.07)]
PERCENTILES = {"p50": 0.5, "p99": 0.99}


def measured(run: Any) -> dict[str, dict[str, float]]:
    columns = {
        "ttft_ms": run["ttfts"],
        "tpot_ms": [
            sum(gaps) / (tokens - 1) for gaps, tokens in zip(run["itls"], run["output_lens"], strict=True) if tokens > 1
        ],
    }
    return {
        metric: {name: 1e3 * sorted(seconds)[math.ceil(share * len(seconds)) - 1] for name, share in PERCENTILES.items()}
        for metric, seconds in columns.items()
    }


def predicted(binary: Path, model: Path, run: Any) -> Any:
    """For the run's own requests: at their own times, or each when another ends."""
    trace = model.parent / "trace.csv"
    rows = sorted(zip(run["start_times"], run["input_lens"], run["output_lens"], strict=True))
    trace.write_text("time_s,input_tokens,output_tokens\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    load = f"--concurrency {run['max_concurrency']}" if run["max_concurrency"] else "--speed 1"
    return summary_of(binary, model.parent, f"predict --warmup 0 {load} --trace", trace, model)["metrics"]


def score_pair(binary: Path, folder: Path, rates: tuple[str, str], is_verbose: bool) -> Score:
    fitted = [min(folder.glob(f"G*_r{rate}_rep*.json.gz")) for rate in rates]
    score = Score()
    with tempfile.TemporaryDirectory() as home:
        model = Path(home) / "fit"
        summary_of(binary, Path(home), "fit", *fitted, "--out", model)
        for path in sorted(set(folder.glob("*.json.gz")) - set(fitted)):
            run = json.loads(gzip.decompress(path.read_bytes()))
            cells = score.add(measured(run), predicted(binary, model, run))
            if is_verbose:
                print(f"{path.name:24}", *cells, sep=" | ")
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--verbose", action="store_true", help="print each run's " + ", ".join(map(" ".join, FIGURES)))
    args = parser.parse_args()
    misses = 0
    for name in ("a40x1", "a40x4"):
        for rates, target in PAIRS:
            score = score_pair(args.binary.resolve(), args.runs.resolve() / name, rates, args.verbose)
            is_missed = statistics.median(score.errors) > target
            print(f"{name} from {' and '.join(rates)}: {score}{', which MISSES its target' * is_missed}", flush=True)
            misses += is_missed
    sys.exit(misses > 0)


if __name__ == "__main__":
    main()
