"""Reads a Hugging Face checkpoint."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def tensors(source: Path) -> Iterator[tuple[str, Any]]:
    """Each tensor of weights with its name, as 32-bit floats."""
    raw = memoryview((source / "model.safetensors").read_bytes())
    (header_length,) = struct.unpack("<Q", raw[:8])
    for name, entry in json.loads(bytes(raw[8 : 8 + header_length])).items():
        if entry.get("dtype") not in ("BF16", "F32"):
            continue
        start, end = (8 + header_length + offset for offset in entry["data_offsets"])
        if entry["dtype"] == "BF16":
            values = (np.frombuffer(raw[start:end], "<u2").astype(np.uint32) << 16).view(np.float32)
        else:
            values = np.frombuffer(raw[start:end], "<f4")
        yield name, values.reshape(entry["shape"])
