#!/usr/bin/env python3
"""Measures what replaying costs the client: many agents with long prompts, and a large log.

bench/replay.py target/release/tokenlag OUT [PART...]
"""

import argparse
import json
import os
import random
import subprocess
import time
from pathlib import Path

SESSIONS = 500
BLOCKS = 100_000 // 64
LOG_ROWS = 250_000


def measured(command: list[str | Path]) -> tuple[float, float]:
    """Its seconds and its peak memory in MB."""
    began = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    # An invalid run still has its figures.
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise RuntimeError(f"{command} failed")
    return time.monotonic() - began, usage.ru_maxrss / 1024


def agents(binary: Path, out: Path, port: int) -> None:
    chance, trace = random.Random(0), out / "agents.jsonl"
    with trace.open("w") as file:
        for _ in range(SESSIONS):
            sizes = range(BLOCKS, BLOCKS + 60, 10)
            calls = [
                {"in": 64 * size, "out": 20, "hash_ids": list(range(size)), "think_time": chance.expovariate(1 / 15)}
                for size in sizes
            ]
            print(json.dumps({"block_size": 64, "requests": calls}), file=file)
    simulator: list[str | Path] = [binary, *f"sim --port {port} --ttft 500ms --tpot 20ms".split()]
    server = subprocess.Popen(simulator, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        flags = f"run 127.0.0.1:{port} --wait 10s --concurrency {SESSIONS} --duration 60 --out".split()
        _, megabytes = measured([binary, *flags, out / "agents", "--trace", trace])
    finally:
        server.terminate()
        server.wait()
    records = [json.loads(line) for line in (out / "agents" / "requests.jsonl").open()]
    late = sorted(record["send_lag_ms"] for record in records)
    failed = sum(record["outcome"] != "ok" for record in records)
    print(
        f"agents: {len(late)} requests, {failed} failed, P99 {late[len(late) * 99 // 100]:.2f} ms late, {megabytes:.0f} MB"
    )


def log(binary: Path, out: Path, _: int) -> None:
    for rows in (LOG_ROWS // 10, LOG_ROWS):
        path, chance = out / "log.jsonl", random.Random(0)
        request = {"model": "m", "messages": [{"role": "user", "content": 'a "logged" line\n' * 210}]}
        with path.open("w") as file:
            for row in range(rows):
                usage = {"prompt_tokens": chance.randrange(100, 2000), "completion_tokens": chance.randrange(1, 400)}
                at = 1_790_000_000 + row / 10 - chance.random()
                print(json.dumps({"timestamp": at, "request": request, "response": {"usage": usage}}), file=file)
        seconds, megabytes = measured([binary, "run", "--dry-run", "--requests", "1", "--trace", path])
        print(
            f"log: {rows} rows of {path.stat().st_size / 1e6:.0f} MB started in {seconds:.2f} s, in {megabytes:.0f} MB"
        )
        path.unlink()


def main() -> None:
    parts = {"agents": agents, "log": log}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--port", type=int, default=18400)
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    for part in args.parts:
        parts[part](args.binary.resolve(), args.out.resolve(), args.port)


if __name__ == "__main__":
    main()
