"""A proxy for chat streams, with the faults that real servers have had only under load."""

import http.client
import json
import random
import string
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from typing import Any

# Gives the events of the reply to a request's body, or a page for no body.
Upstream = Callable[[str, bytes | None], Generator[bytes, None, None]]


def server_at(address: str) -> Upstream:
    def ask(path: str, body: bytes | None) -> Generator[bytes, None, None]:
        with closing(http.client.HTTPConnection(address)) as connection:
            connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            yield from (line + b"\n" for line in reply if line.strip()) if body else [reply.read()]

    return ask


def event(text: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'choices': [{'delta': {'content': text}} | fields]})}\n\n".encode()


def text_of(line: bytes) -> str:
    choices = json.loads(line[5:]).get("choices") if line.startswith(b"data: {") else None
    return (choices[0]["delta"].get("content") or "") if choices else ""


@dataclass(eq=False)
class Stream:
    # What the server sends for this request, and what its client is given.
    made: SimpleQueue[bytes] = field(default_factory=SimpleQueue)
    given: SimpleQueue[bytes] = field(init=False)
    text: str = ""
    is_dropped: bool = False


class Proxy(ThreadingHTTPServer):
    """With `swap`, `splice` or `garble`, `share` of the requests that overlap another are spoiled. With `orphan`, the
    server is never told that a client has gone."""

    def __init__(self, upstream: Upstream, fault: str, share: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream, self.fault, self.share = upstream, fault, share
        self.streams: list[Stream] = []

    def read(self, path: str, body: bytes, stream: Stream) -> None:
        with suppress(OSError), closing(self.upstream(path, body)) as lines:
            for line in lines:
                if stream.is_dropped and self.fault != "orphan":
                    break
                stream.text += text_of(line)
                stream.made.put(line)
        stream.made.put(b"")
        self.streams.remove(stream)

    def reply(self, path: str, body: bytes, stream: Stream) -> Iterator[bytes]:
        other = random.choice(self.streams) if self.streams and random.random() < self.share else None
        stream.given = stream.made
        self.streams.append(stream)
        if other and self.fault == "swap":
            # From here on, each client gets what the server makes for the other.
            stream.made, other.made = other.made, stream.made
        threading.Thread(target=self.read, args=(path, body, stream), daemon=True).start()
        for line in iter(stream.given.get, b""):
            if other and self.fault == "splice" and b'"finish_reason":"' in line.replace(b" ", b""):
                yield event(other.text)
            if other and self.fault == "garble" and text_of(line):
                line = event(" " + "".join(random.choices(string.ascii_lowercase, k=4)))
            yield line


class Handler(BaseHTTPRequestHandler):
    server: Proxy
    disable_nagle_algorithm = True

    def answer(self, parts: Iterator[bytes]) -> None:
        self.send_response_only(200)
        self.end_headers()
        for part in parts:
            self.wfile.write(part)

    def do_GET(self) -> None:
        self.answer(self.server.upstream(self.path, None))

    def do_POST(self) -> None:
        stream = Stream()
        with suppress(ConnectionError):
            self.answer(self.server.reply(self.path, self.rfile.read(int(self.headers["Content-Length"])), stream))
        stream.is_dropped = True


@contextmanager
def proxy(upstream: Upstream, fault: str, share: float = 0.05) -> Iterator[str]:
    with Proxy(upstream, fault, share) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            # vLLM does not exit while a request is open.
            while server.streams:
                time.sleep(0.1)
