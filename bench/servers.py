"""Starts servers that tokenlag did not write, and runs tokenlag against them."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PREFILL_BOUND_DYNAMO = (
    "dynamo --max-num-seqs 48 --max-num-batched-tokens 2048 --no-enable-prefix-caching --num-gpu-blocks-override 4096"
)
SMALL_BATCH_DYNAMO = "dynamo --max-num-seqs 8 --max-num-batched-tokens 512"


@contextmanager
def serving(command: str, port: int, log: Path) -> Iterator[str]:
    """Runs `scripts/serve` with `command`, and gives the flags that aim tokenlag at it."""
    kind, *flags = command.split()
    with log.open("w") as out:
        serve: list[str | Path] = [ROOT / "scripts" / "serve", kind, str(port), *flags]
        process = subprocess.Popen(serve, stdout=out, stderr=out, start_new_session=True)
    try:
        yield f"127.0.0.1:{port} --wait 10m --no-server-metrics"
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def summary_of(binary: Path, folder: Path, flags: str, *paths: str | Path) -> Any:
    """Runs tokenlag in `folder`."""
    command: list[str | Path] = [binary, *flags.split(), *paths, "--json"]
    # A missed limit or an invalid run still has a result.
    done = subprocess.run(command, check=False, capture_output=True, text=True, cwd=folder)
    if not done.stdout:
        raise RuntimeError(f"tokenlag {flags} failed: {done.stderr[-600:]}")
    return json.loads(done.stdout)
