#!/usr/bin/env python3
"""Measures how often `capacity` and `compare` decide at the budgets that people have, and how often they are right.

    bench/capacity.py target/release/tokenlag OUT [PART...]

Results that OUT already holds are kept. All parts take about four hours.
"""

import argparse
import json
import math
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import PREFILL_BOUND_DYNAMO, ROOT, SMALL_BATCH_DYNAMO, Setup, serving, summary_of


@dataclass(frozen=True)
class Server:
    setup: Setup
    flags: str
    budget: str
    searches: int
    long_run: str


SERVERS = {
    "dynamo-prefill": Server(PREFILL_BOUND_DYNAMO, "-i 100-2500 -o 20-200 --slo ttft=450ms,tpot=40ms", "5m", 3, "6m"),
    "dynamo-batch": Server(SMALL_BATCH_DYNAMO, "-i 100-1500 -o 10-100 --slo ttft=600ms,tpot=40ms", "5m", 3, "40m"),
    "llama": Server(Setup("llama"), "-i 32-96 -o 8-16 --slo ttft=1500ms,tpot=200ms --percentile 90", "15m", 1, "6m"),
}
# The long runs are this factor under and over the median estimate. Those of a lone search are at its range's ends.
STRADDLE = 1.08


class Bench:
    def __init__(self, binary: Path, out: Path, port: int) -> None:
        self.binary, self.out, self.port = binary, out, port

    def measured(self, name: str, flags: str) -> Any:
        summary = self.out / name / "summary.json"
        if not summary.exists():
            summary_of(self.binary, self.out, f"{flags} --out {name}")
        return json.loads(summary.read_text())

    def searches(self, name: str) -> None:
        server = SERVERS[name]
        with serving(server.setup, self.port, self.out / f"{name}.log") as target:
            search = f"capacity {target} {server.flags} --budget {server.budget}"
            found = [self.measured(f"{name}-{seed}", f"{search} --seed {seed}") for seed in range(server.searches)]
            middle = statistics.median(each["capacity"]["estimate"] for each in found)
            loads = found[0]["capacity"]["range"] if len(found) == 1 else [middle / STRADDLE, middle * STRADDLE]
            rates = [float(f"{load:.3g}") for load in loads]
            run = f"run {target} {server.flags} --duration {server.long_run} --seed 100"
            long_runs = [self.measured(f"{name}-at-{rate}", f"{run} --rate {rate}") for rate in rates]
        ratios = [limit_ratio(each) for each in long_runs]
        for rate, ratio, each in zip(rates, ratios, long_runs, strict=True):
            print(f"{name}: {each['requests']['total']} requests at {rate}/s came to {ratio:.2f} times the limit")
        logs = statistics.linear_regression([math.log(ratio) for ratio in ratios], [math.log(rate) for rate in rates])
        truth = math.exp(logs.intercept)
        for each in found:
            capacity, passed = each["capacity"], each["capacity"]["passed"] or 0
            print(
                f"{name}: estimate {capacity['estimate']} in {capacity['range']}, "
                f"{capacity['estimate'] / truth - 1:+.1%} from {truth:.3g}; proved {passed / truth:.2f} of it; "
                f"modelled: {capacity['is_modelled']}; checks: {[check['name'] for check in each['checks']]}"
            )

    def slots(self) -> None:
        """Tells llama.cpp with one slot from the same with four, by three small runs a side."""
        sides = []
        for slots in (1, 4):
            names = [f"slots-{slots}-{repeat}" for repeat in range(3)]
            with serving(Setup(f"llama -np {slots}"), self.port, self.out / f"slots-{slots}.log") as target:
                for name in names:
                    self.measured(name, f"run {target} -c 4 -n 24 -i 48 -o 12")
            sides.append(",".join(names))
        result = summary_of(self.binary, self.out, "compare --max-regression tpot.p50=10%", *sides)
        tpot = next(change for change in result["comparisons"][0]["changes"] if change["name"] == "tpot.p50")
        print(f"slots: gate {result['gate']}; TPOT P50 {tpot['change']:+.0%}, interval {tpot['interval']}")


def limit_ratio(run: Any) -> float:
    return float(max(limit["observed_ms"] / limit["limit_ms"] for limit in run["slo"]["limits"]))


def simulated() -> None:
    test = "cargo test --workspace --test simulated four_hundred_servers -- --ignored --nocapture"
    subprocess.run(test.split(), check=True, cwd=ROOT)


def main() -> None:
    parts = ["simulated", *SERVERS, "slots"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    parser.add_argument("--port", type=int, default=18400, help="Dynamo also takes the one that is 1000 higher")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.binary.resolve(), args.out.resolve(), args.port)
    for part in args.parts:
        if part == "simulated":
            simulated()
        elif part == "slots":
            bench.slots()
        else:
            bench.searches(part)


if __name__ == "__main__":
    main()
