"""Safetensors of the SmolLM2 family, rewritten as the 8-bit GGUF file that llama.cpp reads."""

from pathlib import Path
from typing import Any

import gguf
from gguf.utility import LocalTensor, SafetensorsLocal

from agentreach.core.codec import decode
from agentreach.core.errors import ConfigError

_EIGHT_BIT = gguf.GGMLQuantizationType.Q8_0
_HEADS_OF = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}


def check_convertible(folder: Path) -> None:
    """Another architecture or tokenizer would load, and then talk nonsense."""
    config, tokenizer = _read(folder, "config.json"), _read(folder, "tokenizer.json")
    splitters = [step["type"] for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())]
    if (
        config.get("model_type") != "llama"
        or config.get("rope_scaling")
        or splitters != ["Digits", "ByteLevel"]
    ):
        raise ConfigError("only SmolLM2 models are read from safetensors. Name a GGUF build of this model.")


def write_gguf(folder: Path, target: Path) -> None:
    check_convertible(folder)
    config = _read(folder, "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    _add_shape(writer, config)
    _add_vocabulary(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in SafetensorsLocal(folder / "model.safetensors").tensors.items():
        values, renamed = _values(name, tensor, config), names[name.removesuffix(".weight")] + ".weight"
        if values.ndim == 1:
            writer.add_tensor(renamed, values)
        else:
            writer.add_tensor(renamed, gguf.quantize(values, _EIGHT_BIT), raw_dtype=_EIGHT_BIT)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read(folder: Path, name: str) -> Any:
    return decode((folder / name).read_bytes()) if (folder / name).is_file() else {}


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    for add, name in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[name])


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = _read(folder, "tokenizer.json")
    control = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | control
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in control else "NORMAL"] for token in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)  # and the chat template


def _values(name: str, tensor: LocalTensor, config: dict[str, Any]) -> Any:
    rows = tensor.mmap_bytes().reshape(*tensor.shape[:-1], -1)
    values = gguf.dequantize(rows, gguf.GGMLQuantizationType[tensor.dtype])
    if heads := _HEADS_OF.get(name.split(".")[-2]):
        # llama.cpp rotates neighbouring rows of a head, where the original pairs its two halves.
        return values.reshape(config[heads], 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    return values
