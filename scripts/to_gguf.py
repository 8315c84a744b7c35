#!/usr/bin/env python3
"""Converts the small models that the tests serve to GGUF files: SmolLM2, SmolVLM and the MiniLMs.

Usage: to_gguf.py MODEL_DIR OUT.gguf
SmolVLM's vision encoder goes to MODEL_DIR/mmproj.gguf.
"""

import sys
from pathlib import Path
from typing import Any

import gguf
from checkpoint import read_json, tensors

Config = dict[str, Any]


def add_sizes(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def add_tokens(writer: gguf.GGUFWriter, tokenizer: Config) -> dict[str, int]:
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    ids: dict[str, int] = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.__getitem__)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    if tokenizer["model"]["type"] == "WordPiece":
        # llama.cpp marks the start of a word, where WordPiece marks the rest.
        tokens = [token if token in special else token[2:] if token[:2] == "##" else f"▁{token}" for token in tokens]
    writer.add_token_list(tokens)
    return ids


def add_tensor(writer: gguf.GGUFWriter, names: gguf.TensorNameMap, name: str, tensor: Any) -> None:
    own = names.get_name(name, try_suffixes=(".weight", ".bias")) or name
    if tensor.ndim != 2 or own.startswith(("position_embd", "token_types", "v.position_embd", "cls")):
        writer.add_tensor(own, tensor)
    else:
        q8 = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(own, gguf.quants.quantize(tensor, q8), raw_dtype=q8)


def add_llama(writer: gguf.GGUFWriter, config: Config, source: Path) -> None:
    add_sizes(writer, config)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])

    tokenizer, settings = read_json(source / "tokenizer.json"), read_json(source / "tokenizer_config.json")
    ids, merges = add_tokens(writer, tokenizer), tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_pad_token_id(ids[settings["pad_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in tensors(source):
        if sees(name):
            continue
        if heads := rotary_heads.get(name.split(".")[-2]):
            # llama.cpp wants the two rotary halves of each head interleaved.
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        add_tensor(writer, names, name.replace("text_model.", ""), tensor)


def sees(tensor_name: str) -> bool:
    return tensor_name.startswith(("model.vision_model", "model.connector"))


def add_vision(writer: gguf.GGUFWriter, config: Config, source: Path) -> None:
    vision = config["vision_config"]
    blocks = vision.get("num_hidden_layers", 12)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    # One tile for each image, where its makers would take up to 17, which on one core is a minute.
    writer.add_vision_preproc_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(4 * vision["hidden_size"])
    writer.add_vision_block_count(blocks)
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, blocks)
    for name, tensor in tensors(source):
        if sees(name):
            add_tensor(writer, names, name, tensor)


def add_bert(writer: gguf.GGUFWriter, config: Config, source: Path) -> None:
    ranks = config["architectures"] == ["BertForSequenceClassification"]
    add_sizes(writer, config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.RANK if ranks else gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])

    ids = add_tokens(writer, read_json(source / "tokenizer.json"))
    writer.add_tokenizer_model("bert")
    writer.add_bos_token_id(ids["[CLS]"])
    writer.add_eos_token_id(ids["[SEP]"])
    writer.add_sep_token_id(ids["[SEP]"])
    writer.add_unk_token_id(ids["[UNK]"])
    writer.add_pad_token_id(ids["[PAD]"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in tensors(source):
        name = name.removeprefix("bert.").replace("pooler.dense", "cls").replace("classifier", "cls.output")
        if ranks or not name.startswith("cls"):
            add_tensor(writer, names, name, tensor)


def main(source: Path, out: Path) -> None:
    config = read_json(source / "config.json")
    files = {
        "llama": [(out, "llama", add_llama, config)],
        "bert": [(out, "bert", add_bert, config)],
        "idefics3": [
            (source / "mmproj.gguf", "clip", add_vision, config),
            (out, "llama", add_llama, config.get("text_config")),
        ],
    }
    for path, architecture, add, own_config in files[config["model_type"]]:
        writer = gguf.GGUFWriter(path, architecture)
        writer.add_name(source.name)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        add(writer, own_config, source)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
