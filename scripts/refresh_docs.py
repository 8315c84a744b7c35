#!/usr/bin/env python3
"""Runs the manual's commands against vLLM with a timer for its GPU, and rewrites the output and pictures that it shows.

    scripts/refresh_docs.py target/release/tokenlag OUT README.md docs/tutorial.md docs/guides.md

A page marks what to make with comments:

    <!-- output N -->        The first N paragraphs of the last command's output, or all, and the next command
    <!-- next N -->          The same, after running the commands that the last one offered
    <!-- picture FOLDER -->  The top of that result's report, as the image that follows

A command that OUT has the output of is not run again. All pages take about half an hour, and need Chromium.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "bench"))
from servers import A100, running, serving

SHOWN_PORT = "8000"
WIDTH = 120
LIVE_TRAFFIC = "--rate 3 -i 100-2500 -o 20-200 --duration 1h --no-server-metrics"
MARKED = re.compile(
    r"```sh\n(?P<commands>.*?)```"
    r"|<!-- (?P<kind>output|next) ?(?P<paragraphs>\d*) -->\n```text\n.*?```"
    r"|<!-- picture (?P<folder>\S+) -->\n!\[[^]]*]\((?P<image>[^)]*)\)"
    r"|`(?P<name>\S+)`:\n\n```\w+\n(?P<content>.*?)```",
    re.DOTALL,
)


class Reader:
    """Follows pages as a reader would, with a server that is started when it is first needed."""

    def __init__(self, binary: Path, out: Path, port: int) -> None:
        self.binary, self.out, self.port = binary, out, port
        self.saved = out / "outputs.json"
        self.outputs: dict[str, str] = json.loads(self.saved.read_text()) if self.saved.exists() else {}
        self.server: ExitStack | None = None
        self.pending: list[str] = []
        self.last = ""

    def stop_server(self) -> None:
        if self.server:
            self.server.close()
        self.server = None

    def start_server(self) -> None:
        if not self.server:
            self.server = ExitStack()
            target = self.server.enter_context(serving(A100, self.port, self.out / "server.log"))
            subprocess.run(
                [self.binary, "run", *target.split(), "-n", "20"], cwd=self.out, capture_output=True, check=False
            )

    def run(self, line: str) -> None:
        typed = line.replace(f":{SHOWN_PORT}", f":{self.port}")
        typed = typed.replace("vllm serve MODEL", f"{ROOT}/scripts/serve vllm {self.port}")
        words = shlex.split(typed.partition(" > ")[0])[1:]
        if line not in self.outputs:
            print(line, flush=True)
            with ExitStack() as traffic:
                if words[0] == "tune":
                    self.stop_server()
                elif words[0] not in ("predict", "compare", "report"):
                    self.start_server()
                if words[0] == "headroom":
                    load: list[str | Path] = [
                        self.binary,
                        "run",
                        f"127.0.0.1:{self.port}",
                        *LIVE_TRAFFIC.split(),
                        "--out",
                    ]
                    folder = self.out / f"traffic-{len(self.outputs)}"
                    traffic.enter_context(running([*load, folder], self.out / "traffic.log", {}))
                done = subprocess.run(
                    [self.binary, *words], cwd=self.out, stdout=subprocess.PIPE, text=True, check=False
                )
            if done.returncode == 2:
                raise RuntimeError(f"{line} did not start")
            shown = done.stdout.replace(f"{ROOT}/scripts/serve vllm {self.port}", "vllm serve MODEL")
            self.outputs[line] = shown.replace(f":{self.port}", f":{SHOWN_PORT}")
            self.saved.write_text(json.dumps(self.outputs, indent=1))
        self.last = self.outputs[line]

    def catch_up(self) -> None:
        """Commands are run only once something is to be shown of them."""
        while self.pending:
            self.run(self.pending.pop(0))

    def shown(self, paragraphs: str) -> str:
        *parts, following = self.last.strip().split("\n\n")
        if paragraphs:
            parts = parts[: int(paragraphs)] + ["…"] * (len(parts) > int(paragraphs))
        lines = "\n\n".join(parts).splitlines()
        wrapped = (textwrap.fill(line, WIDTH, subsequent_indent=" " * indent_of(line)) for line in lines)
        return "\n".join(wrapped) + "\n\n" + following

    def picture(self, folder: str, image: Path) -> None:
        flags = ["--headless", "--hide-scrollbars", "--window-size=1200,860", "--virtual-time-budget=5000"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0) + ["--disable-background-networking", f"--screenshot={image}"]
        subprocess.run(["chromium", *flags, self.out / folder / "report.html"], capture_output=True, check=True)

    def follow(self, page: Path, found: re.Match[str]) -> str:
        if found["commands"]:
            lines = found["commands"].replace("\\\n", "").splitlines()
            self.pending += [line.partition(" #")[0].strip() for line in lines if line.startswith("tokenlag ")]
        elif found["name"]:
            (self.out / found["name"]).write_text(found["content"])
        elif found["folder"]:
            self.catch_up()
            self.picture(found["folder"], page.parent / found["image"])
        else:
            self.catch_up()
            if found["kind"] == "next":
                self.pending = [line.strip() for line in self.last.rpartition("Next, ")[2].splitlines()[1:]]
                self.catch_up()
            return f"{found[0].partition('```')[0]}```text\n{self.shown(found['paragraphs'])}\n```"
        return found[0]


def indent_of(line: str) -> int:
    """As a terminal wraps it: a fact stays beside its label."""
    label = re.match(r"\S.{0,16}?  +", line)
    return label.end() if label else 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("pages", type=Path, nargs="+")
    parser.add_argument("--port", type=int, default=18800)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    reader = Reader(args.binary.resolve(), args.out.resolve(), args.port)
    try:
        for page in map(Path.resolve, args.pages):
            sections = re.split(r"(?m)^(?=## )", page.read_text())
            for place, section in enumerate(sections):
                reader.pending = []
                sections[place] = MARKED.sub(partial(reader.follow, page), section)
            page.write_text("".join(sections))
    finally:
        reader.stop_server()


if __name__ == "__main__":
    main()
