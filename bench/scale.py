#!/usr/bin/env python3
"""Measures tokenlag at the ends of its range: many streams, huge prompts, long runs, big files and TLS."""

import asyncio
import json
import multiprocessing
import os
import socket
import ssl
import subprocess
import time
from datetime import datetime
from pathlib import Path

from harness import BARE, SERVER_CORE, Usage, main, percentile, read_json, read_lines, run, show, simulator, spinners


def measure(program: str, url: str, flags: str, out: str, poll_s: float = 0.02) -> Usage:
    return run([program, "run", url, *f"{BARE} {flags} --out {out}".split()], poll_s)


def started_unix_s(out: str) -> float:
    return datetime.fromisoformat(read_json(f"{out}/run.json")["started_at"]).timestamp()


def streams(program: str) -> None:
    with simulator(program, "--ttft 1s --tpot 1s") as url:
        usage = measure(program, url, "--rate 2000 -n 15000 -o 16", "run")
    records = read_lines("run/requests.jsonl")
    last_sent_s = max(record["sent_s"] for record in records)
    figures = {
        "open_at_once": sum(record["end_s"] > last_sent_s for record in records),
        "failed": sum(record["outcome"] != "ok" for record in records),
        "peak_mb": usage.peak_mb,
        "kb_a_stream": usage.peak_mb / 15,
    }
    show("streams", figures)


def prompts(program: str) -> None:
    for name, tokens in ("no_huge_prompts", 129), ("huge_prompts", 128_000):
        classes = f"--class small:weight=99,input=128,output=16 --class big:weight=1,input={tokens},output=16"
        with simulator(program, f"--ttft 100ms --tpot 20ms --log {name}.jsonl") as url:
            measure(program, url, f"--rate 200 --arrival constant -n 4000 {classes}", name, poll_s=0.25)
        ours = sorted(
            (record for record in read_lines(f"{name}/requests.jsonl") if record["class"] == 0),
            key=lambda record: record["index"],
        )
        truth = sorted(
            (line for line in read_lines(f"{name}.jsonl") if line["prompt_tokens"] == 130),
            key=lambda line: line["arrived_ns"],
        )
        pairs = list(zip(ours, truth, strict=True))
        errors = (abs(record["ttft_ms"] - (line["first_ns"] - line["arrived_ns"]) / 1e6) for record, line in pairs)
        lateness = ((record["sent_s"] - record["due_s"]) * 1e3 for record in ours)
        show(
            name,
            {"others_late_p99_ms": percentile(lateness, 0.99), "others_ttft_error_p99_ms": percentile(errors, 0.99)},
        )


def duration(program: str) -> None:
    with simulator(program, "--ttft 1ms --tpot 1ms") as url:
        short, long = (
            measure(program, url, f"-c 100 -n {count} -i 16-64 -o 2-8", f"run-{count}")
            for count in (100_000, 1_000_000)
        )
    show(
        "duration",
        {
            "peak_mb_100k": short.peak_mb,
            "peak_mb_1m": long.peak_mb,
            "bytes_a_request": (long.peak_mb - short.peak_mb) / 0.9,
        },
    )
    report = run([program, "report", "run-1000000", "--slo", "ttft=1s"])
    show("report_1m", {"seconds": report.seconds, "html_mb": Path("run-1000000/report.html").stat().st_size / 1e6})


def files(program: str) -> None:
    turns = [{"from": speaker, "value": "some words of a message " * 60} for speaker in ("human", "gpt") * 2]
    conversation = json.dumps({"id": "a", "conversations": turns})
    for scale in 1, 10:
        with open(f"sharegpt-{60 * scale}mb", "w") as file:
            file.write("[")
            file.writelines(f"{conversation},\n" for _ in range(60_000_000 * scale // len(conversation)))
            file.write(f"{conversation}]")
        with open(f"trace-{scale}m-rows", "w") as file:
            file.write("TIMESTAMP,ContextTokens,GeneratedTokens\n")
            file.writelines(
                f"2023-11-16 {row // 720_000:02}:{row // 12_000 % 60:02}:{row % 12_000 / 200:010.7f},{50 + row % 4000},{1 + row % 30}\n"
                for row in range(1_000_000 * scale)
            )
    with simulator(program, "--ttft 1ms --tpot 1ms") as url:
        for name in sorted(os.listdir()):
            usage = measure(program, url, f"{'--trace' if 'trace' in name else '--dataset'} {name} -n 5", f"run-{name}")
            first_s = started_unix_s(f"run-{name}") + min(
                record["sent_s"] for record in read_lines(f"run-{name}/requests.jsonl")
            )
            show(name, {"first_request_s": first_s - usage.began_unix_s, "peak_mb": usage.peak_mb})


def serve_with_log(listener: socket.socket, context: ssl.SSLContext | None) -> None:
    """Streams 50 chunks 20 ms apart. Its fingerprint is the Unix time just before it wrote the first."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0] or 0))
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        for _ in range(50 if head.startswith(b"POST") else 0):
            await asyncio.sleep(0.02)
            writer.write(
                b'data: {"system_fingerprint":"%d","choices":[{"delta":{"content":"a"}}]}\n\n' % time.time_ns()
            )
        await asyncio.sleep(0.02)
        writer.write(b"data: [DONE]\n\n")
        writer.close()

    async def serve() -> None:
        await (await asyncio.start_server(answer, sock=listener, ssl=context)).serve_forever()

    os.sched_setaffinity(0, [SERVER_CORE])
    asyncio.run(serve())


def tls(program: str) -> None:
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=bench -keyout key -out cert"
    subprocess.run(request.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    for scheme, busy in ("http", 0), ("https", 0), ("http", 2), ("https", 2):
        listener, out = socket.create_server(("127.0.0.1", 0)), f"{scheme}-busy-{busy}"
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = multiprocessing.get_context("fork").Process(
            target=serve_with_log, args=(listener, context if scheme == "https" else None), daemon=True
        )
        server.start()
        with spinners(busy):
            usage = measure(
                program,
                f"{scheme}://127.0.0.1:{listener.getsockname()[1]}",
                "--rate 100 -n 1000 -o 50 --insecure",
                out,
                poll_s=0.25,
            )
        server.terminate()
        origin_s, records = started_unix_s(out), read_lines(f"{out}/requests.jsonl")
        errors = [(origin_s + record["first_s"] - int(record["system_fingerprint"]) / 1e9) * 1e3 for record in records]
        # What a record admits that it may be off by.
        doubts = [record["first_doubt_ms"] for record in records]
        show(
            out,
            {
                "stamp_error_p50_ms": percentile(errors, 0.5),
                "stamp_error_p99_ms": percentile(errors, 0.99),
                "beyond_doubt_p99_ms": percentile((error - doubt for error, doubt in zip(errors, doubts)), 0.99),
                "cpu_us_per_token": usage.cpu_s * 1e6 / 50_000,
            },
        )


if __name__ == "__main__":
    main(__doc__, streams, prompts, duration, files, tls)
