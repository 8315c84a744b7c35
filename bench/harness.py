"""What the benchmarks share: running a process on one core, and measuring what it used."""

import argparse
import json
import math
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = CORES[0], CORES[-1]
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

BARE = "--model sim --no-probe --warmup 0"

Figures = dict[str, float]


@dataclass
class Usage:
    began_unix_s: float
    seconds: float
    cpu_s: float
    peak_mb: float


def pinned(core: int, command: Sequence[object]) -> list[str]:
    return ["taskset", "-c", str(core), *map(str, command)]


def peak_mb(pid: int) -> float:
    """Of a process and its children. The kernel's rusage would also count the Python that forked it."""
    try:
        own = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        children = [
            int(child) for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()
        ]
    except (OSError, IndexError):
        return 0
    return int(own) * 1024 / 1e6 + sum(map(peak_mb, children))


def run(command: Sequence[object], poll_s: float = 0.02) -> Usage:
    """Runs a client to its end. Its output goes to the files stdout and stderr."""
    began, peak = time.time(), 0.0
    with open("stdout", "w") as out, open("stderr", "w") as err:
        process = subprocess.Popen(pinned(CLIENT_CORE, command), stdin=subprocess.DEVNULL, stdout=out, stderr=err)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, peak_mb(process.pid))
        time.sleep(poll_s)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if process.returncode not in (0, 3):
        raise RuntimeError(f"{command[0]} failed: {Path('stderr').read_text()[-600:]}")
    return Usage(began, time.time() - began, ended[2].ru_utime + ended[2].ru_stime, peak)


@contextmanager
def spinners(count: int) -> Iterator[None]:
    """Processes that compete for the client's core."""
    spinning = [
        subprocess.Popen(pinned(CLIENT_CORE, ["sh", "-c", "while :; do :; done"]), start_new_session=True)
        for _ in range(count)
    ]
    try:
        yield
    finally:
        for spinner in spinning:
            spinner.terminate()
            spinner.wait()


@contextmanager
def simulator(program: str, flags: str) -> Iterator[str]:
    command = pinned(SERVER_CORE, [program, "sim", "--port", 0, "--prefix-cache-tokens", 0, *flags.split()])
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[max(math.ceil(share * len(ordered)) - 1, 0)]


def read_json(name: str) -> Any:
    return json.loads(Path(name).read_text())


def read_lines(name: str) -> list[Any]:
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def show(name: str, figures: Figures) -> None:
    print(name, *(f"{key}={value:.3f}" for key, value in figures.items()), flush=True)


def main(description: str, *benchmarks: Callable[[str], None]) -> None:
    """Runs those that the command line names, each in a folder of its own."""
    named = {benchmark.__name__: benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("program", help="the path of a release build")
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(named)}; by default all")
    args = parser.parse_args()
    program = os.path.abspath(args.program)
    for name in args.names or named:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            named[name](program)
