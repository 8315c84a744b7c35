#!/usr/bin/env python3
"""Measures the false alarms and the power of --verify, and what --cancel finds and predicts.

    bench/correctness.py target/release/tokenlag OUT [healthy] [faults] [stand_in] [cancel]

The first two use llama.cpp, and the last vLLM with a timer for its GPU. With 20 runs, `faults` takes three hours.
`stand_in` makes the same runs at once, against a script with that server's pace and its model's mistakes.
"""

import argparse
import json
import random
import re
import time
from collections.abc import Generator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faulty_proxy import Upstream, event, proxy, server_at
from scores import Score
from servers import ROOT, SMALL_GPU, Setup, serving, summary_of

SHORT = "-i 72 -o 24"
LOADS = [f"{SHORT} {load}" for load in ("-c 2", "-c 4", "-c 8 --cancel 20%", "--rate 1")]
LOADS.append("-i 120 --prefix-tokens 50 -o 24 -c 4")
# With the share of requests that each spoils.
FAULTS = [("swap", 0.2), ("splice", 0.2), ("garble", 0.05), ("swap", 0.05), ("splice", 0.05)]
WORDS = (ROOT / "crates/core/src/plan/words.txt").read_text().split()
# Those of SmolLM2 on one thread of llama.cpp.
STAND_IN_PREFILL_S, STAND_IN_TOKEN_S, STAND_IN_RIGHT = 0.25, 0.025, 0.7


def stand_in_server() -> Upstream:
    processor = ThreadPoolExecutor(1)

    def reply(_path: str, body: bytes | None) -> Generator[bytes, None, None]:
        if not body:
            yield json.dumps({"data": [{"id": "stand-in"}]}).encode()
            return
        request = json.loads(body)
        asked = re.search(r"code (\w{12})$", request["messages"][-1]["content"])
        # A marker takes about a token a character.
        copied = ["Code ", *asked[1]] if asked and random.random() < STAND_IN_RIGHT else []
        tokens = request.get("max_tokens", 24)
        processor.submit(time.sleep, STAND_IN_PREFILL_S).result()
        for piece in (copied + [f" {word}" for word in random.choices(WORDS, k=tokens)])[:tokens]:
            yield event(piece)
            processor.submit(time.sleep, STAND_IN_TOKEN_S).result()
        yield event("", finish_reason="length")

    return reply


@dataclass
class Bench:
    binary: Path
    out: Path
    port: int
    runs: int

    def summary(self, name: str, flags: str) -> Any:
        saved = self.out / name / "summary.json"
        if not saved.exists():
            summary_of(self.binary, self.out, f"{flags} --out {name}")
        return json.loads(saved.read_text())

    def healthy(self) -> None:
        with serving(Setup("llama"), self.port, self.out / "llama.log") as server:
            flags = [f"run {server} --verify {LOADS[run % len(LOADS)]} --duration 20s" for run in range(self.runs)]
            show("healthy", [self.summary(f"healthy-{run}", own) for run, own in enumerate(flags)])

    def spoiled(self, name: str, upstream: Upstream | None, fault: str, share: float) -> Any:
        with proxy(upstream or stand_in_server(), fault, share) as address:
            return self.summary(f"{fault}-{share}-{name}", f"run {address} --verify {SHORT} -c 4 --duration 2m")

    def faults(self) -> None:
        with serving(Setup("llama"), self.port, self.out / "llama.log") as server:
            summary_of(self.binary, self.out, f"run {server} -n 1")
            upstream = server_at(f"127.0.0.1:{self.port}")
            for fault in FAULTS[:3]:
                show(str(fault), [self.spoiled(str(run), upstream, *fault) for run in range(self.runs)])

    def stand_in(self) -> None:
        with ProcessPoolExecutor(self.runs * len(FAULTS)) as pool:
            names = [f"stand-in-{run}" for run in range(self.runs)]
            started = [[pool.submit(self.spoiled, name, None, *own) for name in names] for own in FAULTS]
            for fault, runs in zip(FAULTS, started, strict=True):
                show(f"stand-in {fault}", [run.result() for run in runs])

    def cancel(self) -> None:
        lengths, score = "-i 100-2500 -o 20-200", Score()
        with serving(SMALL_GPU, self.port, self.out / "vllm.log") as server:
            self.summary("fit", f"fit {server} {lengths}")
            for rate in (1.5, 3):
                load = f"{lengths} --rate {rate} --duration 60s --cancel 30%"
                run = self.summary(f"cancel-{rate}", f"run {server} {load}")
                predicted = summary_of(self.binary, self.out, f"predict fit {load}")["this_run"]["metrics"]
                print(f"{rate}/s:", *score.add(run["metrics"], predicted), run["cancellation"], flush=True)
            with proxy(server_at(f"127.0.0.1:{self.port}"), "orphan") as address:
                for name, flags in (("metrics", ""), ("steps", "--no-server-metrics")):
                    load = f"-i 500 -o 200 --rate 3 --duration 60s --cancel 30% {flags}"
                    print("A proxy that goes on:", self.summary(name, f"run {address} {load}")["cancellation"])
        print(score)


def show(name: str, runs: list[Any]) -> None:
    found = [run["verification"] for run in runs]
    totals = {key: sum(own[key] for own in found) for key in ("checked", "wrong", "leaked", "others", "broken")}
    missed = [run for run in runs if not run["verification"]["faults"]]
    told = sum(any(check["name"] == "few_checks" for check in run["checks"]) for run in missed)
    print(f"{name}: a fault in {len(runs) - len(missed)} of {len(runs)}; {told} others were said to be short; {totals}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("jobs", nargs="*", default=["healthy", "faults", "stand_in", "cancel"])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--port", type=int, default=18700)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for job in args.jobs:
        getattr(Bench(args.binary.resolve(), args.out.resolve(), args.port, args.runs), job)()


if __name__ == "__main__":
    main()
