#!/usr/bin/env python3
"""Converts SmolLM2 (Llama architecture, BF16 safetensors) to a Q8_0 GGUF file.

Usage: to_gguf.py MODEL_DIR OUT.gguf
"""

import json
import struct
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], source: Path) -> None:
    tokenizer = read_json(source / "tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if index in special else gguf.TokenType.NORMAL for index in range(len(tokens))]
    )
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(source / "tokenizer_config.json")["chat_template"])


def add_tensors(writer: gguf.GGUFWriter, config: dict[str, Any], source: Path) -> None:
    raw = (source / "model.safetensors").read_bytes()
    (header_length,) = struct.unpack("<Q", raw[:8])
    index = json.loads(raw[8 : 8 + header_length])
    index.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, entry in index.items():
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if entry["dtype"] != "BF16" or gguf_name is None:
            sys.exit(f"{name} is not a BF16 tensor of a Llama model")
        start, end = (8 + header_length + offset for offset in entry["data_offsets"])
        tensor = (np.frombuffer(raw[start:end], "<u2").astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
        if heads := rotary_heads.get(name.split(".")[-2]):
            # llama.cpp wants the two rotary halves of each head interleaved.
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        if tensor.ndim == 1:
            writer.add_tensor(gguf_name, tensor)
        else:
            writer.add_tensor(gguf_name, gguf.quants.quantize(tensor, q8), raw_dtype=q8)


def main(source: Path, out: Path) -> None:
    config = read_json(source / "config.json")
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_name(source.name)
    add_architecture(writer, config)
    add_tokenizer(writer, config, source)
    add_tensors(writer, config, source)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
