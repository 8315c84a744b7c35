#!/usr/bin/env python3
"""Times predictions for traces of a fleet, beside Dynamo's own simulator.

    bench/predict_speed.py target/release/tokenlag FIT [--dynamo PYTHON]

FIT is any fit of a server with a GPU's speed, and PYTHON one that has `ai-dynamo`. Each figure is the median of the
repeats. CPU is that of all threads, and each program may use every core.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from harness import CLIENT_CORE, Figures, pinned, show

SLO = "--slo ttft=450ms,tpot=40ms"
SECONDS, REPLICA_RATE, BLOCK_TOKENS = 1000, 3, 512


def write_trace(replicas: int) -> str:
    """In Mooncake's format, which both programs read. No two prompts share a block."""
    draw, at_ms, name, blocks = random.Random(1), 0.0, f"trace-{replicas}.jsonl", 0
    with open(name, "w") as trace:
        for _ in range(SECONDS * REPLICA_RATE * replicas):
            at_ms += draw.expovariate(REPLICA_RATE * replicas / 1000)
            lengths = {"input_length": draw.randint(100, 2500), "output_length": draw.randint(20, 200)}
            ids = list(range(blocks, blocks := blocks + -(-lengths["input_length"] // BLOCK_TOKENS)))
            print(json.dumps({"timestamp": round(at_ms)} | lengths | {"hash_ids": ids}), file=trace)
    return name


def timed(command: list[str]) -> Figures:
    began = time.monotonic()
    with open("stdout", "w") as out, open("stderr", "w") as err:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=out, stderr=err).pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1, 3) or not Path("stdout").read_text():
        raise RuntimeError(f"{command} failed: {Path('stderr').read_text()[-600:]}")
    return {"seconds": time.monotonic() - began, "cpu_s": usage.ru_utime + usage.ru_stime, "mb": usage.ru_maxrss / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("fit", type=os.path.abspath)
    parser.add_argument("--dynamo", type=os.path.abspath)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    def predict(flags: str) -> list[str]:
        return [args.binary, "predict", args.fit, "--json", *flags.split()]

    def printed(command: list[str]) -> str:
        timed(command)
        return Path("stdout").read_text()

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        commands, ratios = {}, [("80 replicas", "8 replicas")]
        for replicas in (8, 80):
            trace = f"--trace {write_trace(replicas)}"
            commands[f"{replicas} replicas"] = predict(f"{trace} --replicas {replicas}")
            for name, load in (
                (f"trace of {replicas}", f"{trace} --speed 1"),
                (f"rate of {replicas}", f"--rate {3 * replicas}"),
            ):
                search = commands[f"search, {name}"] = predict(f"{load} {SLO}")
                answer = printed(search)
                if answer != printed(pinned(CLIENT_CORE, search)):
                    raise RuntimeError(f"{search} gives another answer on one core")
                commands[f"answer, {name}"] = predict(f"{load} --replicas {json.loads(answer)['replicas_needed']}")
                ratios.append((f"search, {name}", f"answer, {name}"))
        if args.dynamo:
            commands["dynamo"] = [args.dynamo, "-m", "dynamo.replay", "trace-8.jsonl", "--num-workers", "8"]
            ratios.append(("dynamo", "8 replicas"))
        runs = [{name: timed(command) for name, command in commands.items()} for _ in range(args.repeats)]
    usual = {
        name: {key: statistics.median(run[name][key] for run in runs) for key in own} for name, own in runs[0].items()
    }
    for name, figures in usual.items():
        show(name, figures)
    for top, bottom in ratios:
        show(f"{top} over {bottom}:", {key: usual[top][key] / usual[bottom][key] for key in ("seconds", "cpu_s")})


if __name__ == "__main__":
    main()
