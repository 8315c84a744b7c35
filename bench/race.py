#!/usr/bin/env python3
"""Runs clients against refserver, and compares what they report with what it logged.

NAME is floor, tokenlag, vllm-bench, aiperf or guidellm. A label after it, as in tokenlag@old=PROGRAM, lets two builds
race, and tokenlag@verify=PROGRAM runs with --verify. The server gets one core and the client another. Each reply has
101 tokens: the first after 100 ms, then one every 20 ms. Each figure is the median of the repeats, but `valid` is the
share of them that tokenlag called valid.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

from harness import SERVER_CORE, Figures, percentile, pinned, read_json, read_lines, run, show, spinners

HERE = Path(__file__).resolve().parent
INPUT_TOKENS, OUTPUT_TOKENS = 128, 101

# P99 TTFT in ms, and how many requests were completed.
Reported = tuple[float, int]


def build(name: str) -> Path:
    program = HERE.parent / "target" / "bench" / name
    if not program.exists() or program.stat().st_mtime < max(path.stat().st_mtime for path in HERE.glob("*.rs")):
        program.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["rustc", "--edition", "2024", "-O", HERE / f"{name}.rs", "-o", program], check=True)
    return program


def read_floor() -> Reported:
    ttfts = [float(line.split()[0]) for line in Path("stdout").read_text().splitlines()]
    return percentile(ttfts, 0.99), len(ttfts)


def read_tokenlag() -> Reported:
    summary = read_json("run/summary.json")
    return summary["metrics"]["ttft_ms"]["p99"], summary["requests"]["ok"]


def read_vllm_bench() -> Reported:
    result = read_json("result.json")
    return result["p99_ttft_ms"], result["completed"]


def read_aiperf() -> Reported:
    result = read_json("out/profile_export_aiperf.json")
    return result["time_to_first_token"]["p99"], int(result["request_count"]["avg"])


def read_guidellm() -> Reported:
    metrics = read_json("out.json")["benchmarks"][0]["metrics"]
    ttft = metrics["time_to_first_token_ms"]["successful"]
    return ttft["percentiles"]["p99"], metrics["request_totals"]["successful"]


def client(name: str, port: int, rate: int, count: int, tokenizer: str) -> tuple[str, Callable[[], Reported]]:
    """A client's arguments, and the reader of its result."""
    url = f"http://127.0.0.1:{port}"
    return {
        "floor": (f"{port} {rate} {count} {OUTPUT_TOKENS} kernel", read_floor),
        "tokenlag": (
            (
                f"run {url} --model ref --rate {rate} --arrival constant --requests {count} --warmup 0 --no-probe"
                f" --input-tokens {INPUT_TOKENS} --output-tokens {OUTPUT_TOKENS} --tokenizer {tokenizer} --out run"
            ),
            read_tokenlag,
        ),
        "vllm-bench": (
            (
                f"--backend openai-chat --base-url {url} --endpoint /v1/chat/completions --model ref"
                f" --tokenizer {tokenizer} --dataset-name random --random-input-len {INPUT_TOKENS}"
                f" --random-output-len {OUTPUT_TOKENS} --num-prompts {count} --request-rate {rate} --burstiness inf"
                " --save-result --result-filename result.json"
            ),
            read_vllm_bench,
        ),
        "aiperf": (
            (
                f"profile -m ref --url {url} --endpoint-type chat --streaming --tokenizer {tokenizer}"
                f" --request-rate {rate} --arrival-pattern constant --request-count {count} --isl {INPUT_TOKENS}"
                f" --osl {OUTPUT_TOKENS} --use-server-token-count --no-gpu-telemetry --no-server-metrics --ui none"
                " --artifact-dir out"
            ),
            read_aiperf,
        ),
        "guidellm": (
            (
                f"run --backend kind=openai_http,target={url},model=ref --profile kind=constant,rate={rate}"
                f" --constraint kind=max_requests,count={count} --tokenizer kind=hf_auto,model={tokenizer}"
                f" --data kind=synthetic_text,prompt_tokens={INPUT_TOKENS},output_tokens={OUTPUT_TOKENS}"
                " --output kind=json,path=out.json --disable-console"
            ),
            read_guidellm,
        ),
    }[name]


def race(entry: str, program: str, rate: int, count: int, busy: int, tokenizer: str) -> Figures:
    name, _, label = entry.partition("@")
    # It serves until its standard input closes.
    command = pinned(SERVER_CORE, [build("refserver"), 100, 20, "truth.jsonl"])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server, spinners(busy):
        assert server.stdout
        arguments, read = client(name, int(server.stdout.readline()), rate, count, tokenizer)
        arguments += " --verify" if label == "verify" else ""
        usage = run([build("floor") if name == "floor" else program, *arguments.split()], poll_s=0.25)
    p99, completed = read()
    served = sorted(read_lines("truth.jsonl"), key=lambda row: row["arrived_ns"])
    # --verify asks the idle server before the load and after it.
    after = read_json("run/run.json")["unmeasured_replies"]["after"] if label == "verify" else {}
    rows = served[: len(served) - after.get("checked", 0) - after.get("others", 0)][-count:]
    offsets = [
        (row["arrived_ns"] - rows[0]["arrived_ns"]) / 1e6 - index * 1000 / rate for index, row in enumerate(rows)
    ]
    true_p99 = percentile(((row["first_ns"] - row["arrived_ns"]) / 1e6 for row in rows), 0.99)
    validity = {"valid": float(read_json("run/summary.json")["valid"])} if name == "tokenlag" else {}
    return validity | {
        "completed": completed / count,
        "ttft_p99_error_ms": p99 - true_p99,
        "true_ttft_p99_ms": true_p99,
        "late_p99_ms": percentile(offsets, 0.99) - min(offsets),
        "cpu_us_per_token": usage.cpu_s * 1e6 / sum(row["tokens"] for row in rows),
        "memory_mb": usage.peak_mb,
        "first_request_s": rows[0]["arrived_ns"] / 1e9 - usage.began_unix_s,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", nargs="+", metavar="NAME[@LABEL][=PROGRAM]")
    parser.add_argument("--rates", default="20,200,1000", help="requests a second")
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--busy", type=int, default=0, help="spinning processes that share the client's core")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a hub name or an absolute path")
    args = parser.parse_args()
    programs = {
        name: os.path.abspath(program) if "/" in program else program or name.partition("@")[0]
        for name, _, program in (entry.partition("=") for entry in args.clients)
    }
    for rate in map(int, args.rates.split(",")):
        results: dict[str, list[Figures]] = {name: [] for name in programs}
        for name, program in list(programs.items()) * args.repeats:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                results[name].append(race(name, program, rate, rate * args.seconds, args.busy, args.tokenizer))
        for name, runs in results.items():
            middle = {key: statistics.mean if key == "valid" else statistics.median for key in runs[0]}
            show(f"{name} rate={rate}", {key: of(one[key] for one in runs) for key, of in middle.items()})


if __name__ == "__main__":
    main()
