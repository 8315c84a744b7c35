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
        metric: {
            name: 1e3 * sorted(seconds)[math.ceil(share * len(seconds)) - 1] for name, share in PERCENTILES.items()
        }
        for metric, seconds in columns.items()
    }


def predicted(binary: Path, model: Path, run: Any) -> Any:
    """For the run's own requests: at their own times, or each when another ends."""
    trace = model.parent / "trace.csv"
    rows = sorted(zip(run["start_times"], run["input_lens"], run["output_lens"], strict=True))
    trace.write_text("time_s,input_tokens,output_tokens\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    load = f"--concurrency {run['max_concurrency']}" if run["max_concurrency"] else "--speed 1"
    return summary_of(binary, model.parent, f"predict --warmup 0 {load} --trace", trace, model)["metrics"]


def score_fit(binary: Path, fitted: list[Path], others: list[Path], is_verbose: bool) -> Score:
    score = Score()
    with tempfile.TemporaryDirectory() as home:
        model = Path(home) / "fit"
        summary_of(binary, Path(home), "fit", *fitted, "--out", model)
        for path in others:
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
    parser.add_argument("--report-only", nargs="*", default=[], metavar="FOLDER", help="whose misses do not fail")
    args = parser.parse_args()
    binary, misses = args.binary.resolve(), 0
    for name in ("a40x1", "a40x4"):
        runs = sorted((args.runs.resolve() / name).glob("*.json.gz"))
        for rates, target in PAIRS:
            pair = [next(path for path in runs if f"_r{rate}_" in path.name) for rate in rates]
            score = score_fit(binary, pair, [path for path in runs if path not in pair], args.verbose)
            is_missed = statistics.median(score.errors) > target
            print(f"{name} from {' and '.join(rates)}: {score}{', which MISSES its target' * is_missed}", flush=True)
            misses += is_missed and name not in args.report_only
        # What is left even then is how much the server differs from run to run.
        print(f"{name} from all its runs, none held out: {score_fit(binary, runs, runs, False)}", flush=True)
    sys.exit(misses > 0)


if __name__ == "__main__":
    main()
