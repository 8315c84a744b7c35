#!/usr/bin/env python3
"""Fits servers that tokenlag did not write, sends loads that the fit never saw, and compares them with predictions.

    bench/prediction.py target/release/tokenlag OUT [SERVER...]

Results that OUT already holds are kept, so a second call only predicts. All servers take about two hours.
"""

import argparse
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scores import FIGURES, Score
from servers import (
    A100,
    H100,
    KV_BOUND_DYNAMO,
    PREFILL_BOUND_DYNAMO,
    SMALL_BATCH_DYNAMO,
    SMALL_GPU,
    Setup,
    serving,
    summary_of,
)


@dataclass(frozen=True)
class Case:
    name: str
    # Of the most requests a second that the server finished of the fitted workload.
    load: float
    flags: str


@dataclass(frozen=True)
class Server:
    setup: Setup
    workload: str
    cases: list[Case]
    budget: str = "2m"
    seconds: int = 45
    # Enough to keep it busy.
    saturating_streams: int = 64
    # It is predicted as two copies of this other server.
    twice: str | None = None


MIXED = "-i 100-2500 -o 20-200"
MOCK_CASES = [
    *(Case(f"rate-{percent}", percent / 100, MIXED) for percent in (20, 50, 70, 85)),
    Case("bursts", 0.5, f"{MIXED} --burstiness 0.3"),
    Case("long-prompts", 0.25, "-i 200-5000 -o 20-200"),
    Case("long-replies", 0.1, "-i 100-2500 -o 400-800"),
    Case("shared-prefix", 0.5, "-i 1100-2500 -o 20-200 --prefix-tokens 1000"),
]
VLLM_CASES = [
    *MOCK_CASES[:4],
    Case("long-prompts", 0.07, "-i 5000-11000 -o 20-200"),
    Case("long-replies", 0.2, "-i 100-2500 -o 400-800"),
    Case("shared-prefix", 0.5, "-i 1100-2500 -o 20-200 --prefix-tokens 1000"),
]
SHORT = "-i 32-160 -o 8-24"
REAL_CASES = [
    *(Case(f"rate-{percent}", percent / 100, SHORT) for percent in (30, 55, 80)),
    Case("long-prompts", 0.25, "-i 200-400 -o 4-12"),
    Case("long-replies", 0.3, "-i 16-64 -o 40-80"),
]
PREFILL_BOUND = Server(PREFILL_BOUND_DYNAMO, MIXED, MOCK_CASES)
VLLM = {
    "vllm-small": Server(SMALL_GPU, MIXED, VLLM_CASES, "2m", 40, 32),
    "vllm-a100": Server(A100, MIXED, VLLM_CASES, "2m", 40, 96),
    "vllm-h100": Server(H100, MIXED, VLLM_CASES, "2m", 40, 128),
}
SERVERS = {
    **VLLM,
    **{f"{name}-interval": replace(own, setup=own.setup.with_stream_interval(10)) for name, own in VLLM.items()},
    "vllm-a100-busy": replace(VLLM["vllm-a100"], setup=replace(A100, is_host_busy=True)),
    "dynamo-prefill": PREFILL_BOUND,
    "dynamo-batch": Server(SMALL_BATCH_DYNAMO, MIXED, MOCK_CASES, "2m", 45, 12),
    "dynamo-kv": Server(KV_BOUND_DYNAMO, MIXED, MOCK_CASES, "2m", 45, 28),
    "dynamo-two": replace(
        PREFILL_BOUND,
        setup=Setup(f"{PREFILL_BOUND_DYNAMO.command} --num-workers 2"),
        cases=MOCK_CASES[1:3],
        saturating_streams=128,
        twice="dynamo-prefill",
    ),
    "llama": Server(Setup("llama"), SHORT, REAL_CASES, "5m", 75, 6),
}


class Bench:
    def __init__(self, binary: Path, out: Path, port: int, seed: int) -> None:
        self.binary, self.out, self.port, self.seed = binary, out, port, seed

    def tokenlag(self, flags: str, *paths: str | Path) -> Any:
        return summary_of(self.binary, self.out, flags, *paths)

    def saved(self, name: str, part: str) -> Any:
        return json.loads((self.out / name / part / "summary.json").read_text())

    def case_flags(self, name: str, case: Case) -> str:
        rate = case.load * self.saved(name, "saturated")["throughput"]["requests_per_s"]
        return f"{case.flags} --rate {rate:.3g} --duration {SERVERS[name].seconds} --seed {self.seed}"

    def commands(self, name: str) -> Iterator[tuple[str, str]]:
        server = SERVERS[name]
        yield "saturated", f"run {server.workload} --concurrency {server.saturating_streams} --duration 20"
        if not server.twice:
            yield "fit", f"fit {server.workload} --budget {server.budget}"
        for case in server.cases:
            yield case.name, f"run {self.case_flags(name, case)} --no-server-metrics"

    def measure(self, name: str) -> None:
        folder = self.out / name
        folder.mkdir(parents=True, exist_ok=True)
        if all((folder / part).exists() for part, _ in self.commands(name)):
            return
        with serving(SERVERS[name].setup, self.port, folder / "server.log") as target:
            for part, flags in self.commands(name):
                if not (folder / part).exists():
                    self.tokenlag(f"{flags} {target} --out", folder / part)

    def compare(self, name: str) -> None:
        server = SERVERS[name]
        fit, replicas = self.out / (server.twice or name) / "fit", 2 if server.twice else 1
        score = Score()
        for case in server.cases:
            measured = self.saved(name, case.name)
            prediction = self.tokenlag(f"predict {self.case_flags(name, case)} --replicas {replicas}", fit)
            if "this_run" not in prediction:
                raise RuntimeError(f"{name}, {case.name}: no figures were predicted; {prediction['warnings']}")
            cells = score.add(measured["metrics"], prediction["this_run"]["metrics"])
            print(f"{name:15}{case.name:14}{measured['requests']['ok']:5}", *cells, sep=" | ")
        print(f"{name}: {score}")
        found = json.loads((fit / "model.json").read_text())["server_settings"]
        for setting, true in server.setup.settings.items():
            own = found[setting]
            print(f"{name}: {setting} is {true}; {own['source']} {own['value'] or own['range']}", flush=True)

    def time_computing(self, name: str) -> None:
        fit, again = self.out / name / "fit", self.out / name / f"refit-{time.time_ns()}"
        rate = self.saved(name, "saturated")["throughput"]["requests_per_s"] / 2
        jobs: dict[str, tuple[str, list[str | Path]]] = {
            "a fit": ("fit", [fit, "--out", again]),
            "a prediction": (f"predict --rate {rate:.3g}", [fit]),
            "a capacity": ("predict --slo e2e=30s", [fit]),
        }
        for job, (flags, paths) in jobs.items():
            began = time.monotonic()
            self.tokenlag(flags, *paths)
            print(f"{name}: computing {job} took {time.monotonic() - began:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("servers", nargs="*", default=list(SERVERS), help=", ".join(SERVERS))
    parser.add_argument("--port", type=int, default=18400, help="Dynamo also takes the one that is 1000 higher")
    parser.add_argument("--seed", type=int, default=1, help="of the held-out loads")
    args = parser.parse_args()
    bench = Bench(args.binary.resolve(), args.out.resolve(), args.port, args.seed)
    print("server, case, requests | measured ms, error and range of:", ", ".join(map(" ".join, FIGURES)))
    for name in args.servers:
        bench.measure(name)
        bench.compare(name)
        if not SERVERS[name].twice:
            bench.time_computing(name)


if __name__ == "__main__":
    main()
