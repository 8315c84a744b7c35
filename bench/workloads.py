#!/usr/bin/env python3
"""Measures what heavy workloads cost the client: agents with long prompts, a large log, images and embeddings.

bench/workloads.py target/release/tokenlag OUT [PART...]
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


def send(binary: Path, folder: Path, port: int, flags: str, *paths: Path) -> None:
    """Runs against the simulator, and prints what it cost."""
    simulator: list[str | Path] = [binary, *f"sim --port {port} --ttft 500ms --tpot 20ms".split()]
    server = subprocess.Popen(simulator, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        _, megabytes = measured([binary, *f"run 127.0.0.1:{port} --wait 10s {flags}".split(), *paths, "--out", folder])
    finally:
        server.terminate()
        server.wait()
    summary = json.loads((folder / "summary.json").read_text())
    late = sorted(json.loads(line)["send_lag_ms"] for line in (folder / "requests.jsonl").open())
    requests, late_ms = summary["requests"], late[len(late) * 99 // 100]
    print(
        f"{folder.name}: {requests['total']} requests, {requests['failed']} failed, P99 {late_ms:.2f} ms late, "
        f"{megabytes:.0f} MB; checks: {[check['name'] for check in summary['checks']]}"
    )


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
    send(binary, out / "agents", port, f"--concurrency {SESSIONS} --duration 60 --trace", trace)


def images(binary: Path, out: Path, port: int) -> None:
    for seconds in (20, 60):
        flags = f"--rate 50 --duration {seconds} --images 1 --image-size 1024x1024 -o 20"
        send(binary, out / f"images-{seconds}s", port, flags)


def embeddings(binary: Path, out: Path, port: int) -> None:
    for seconds in (20, 60):
        flags = f"--rate 500 --duration {seconds} --api embeddings --batch 32 -i 128"
        send(binary, out / f"embeddings-{seconds}s", port, flags)


def log(binary: Path, out: Path, _: int) -> None:
    for rows in (LOG_ROWS // 10, LOG_ROWS):
        path, chance = out / "log.jsonl", random.Random(0)
        request = {"model": "m", "messages": [{"role": "user", "content": 'a "logged" line\n' * 210}]}
        with path.open("w") as file:
            for row in range(rows):
                usage = {"prompt_tokens": chance.randrange(100, 2000), "completion_tokens": chance.randrange(1, 400)}
                at = 1_790_000_000 + row / 10 - chance.random()
                print(json.dumps({"timestamp": at, "request": request, "response": {"usage": usage}}), file=file)
        # Or the kernel would still be writing it out.
        os.sync()
        seconds, megabytes = measured([binary, "run", "--dry-run", "--requests", "1", "--trace", path])
        print(
            f"log: {rows} rows of {path.stat().st_size / 1e6:.0f} MB started in {seconds:.2f} s, in {megabytes:.0f} MB"
        )
        path.unlink()


def main() -> None:
    parts = {"agents": agents, "log": log, "images": images, "embeddings": embeddings}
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
