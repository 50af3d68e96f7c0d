"""Safetensors of SmolLM2 and SmolLM3, rewritten as the GGUF file that llama.cpp reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
from gguf.utility import LocalTensor, SafetensorsLocal

from agentreach.core.codec import decode
from agentreach.core.errors import ConfigError

_EIGHT_BIT = gguf.GGMLQuantizationType.Q8_0
_HEADS_OF = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}


@dataclass(frozen=True)
class _Family:
    architecture: gguf.MODEL_ARCH
    splitters: list[str]  # the steps of its tokenizer
    tokenizer: str  # llama.cpp's name for those steps
    layers: gguf.GGMLQuantizationType
    chat_template: str | None = None  # in place of its own


_FAMILIES = {
    "llama": _Family(gguf.MODEL_ARCH.LLAMA, ["Digits", "ByteLevel"], "smollm", _EIGHT_BIT),
    "smollm3": _Family(
        gguf.MODEL_ARCH.SMOLLM3,
        ["Split", "ByteLevel"],
        "llama-bpe",
        gguf.GGMLQuantizationType.Q4_0,
        Path(__file__).with_name("smollm3.jinja").read_text(encoding="utf-8"),
    ),
}


def family_of(folder: Path) -> _Family:
    """Another architecture or tokenizer would load, and then talk nonsense."""
    config = _read(folder, "config.json")
    tokenizer = _read(folder, "tokenizer.json")
    splitters = [step["type"] for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())]
    family = _FAMILIES.get(config.get("model_type"))
    if family is None or config.get("rope_scaling") or splitters != family.splitters:
        raise ConfigError(
            "only SmolLM2 and SmolLM3 models are read from safetensors. Name a GGUF build of this model."
        )
    return family


def write_gguf(folder: Path, target: Path) -> None:
    family = family_of(folder)
    config = _read(folder, "config.json")
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[family.architecture])
    _add_shape(writer, config)
    _add_vocabulary(writer, folder, family)
    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    for shard in sorted(folder.glob("model*.safetensors")):
        for name, tensor in SafetensorsLocal(shard).tensors.items():
            values = _values(name, tensor, config)
            renamed = names[name.removesuffix(".weight")] + ".weight"
            if values.ndim == 1:
                writer.add_tensor(renamed, values)
            else:
                kind = family.layers if ".layers." in name else _EIGHT_BIT
                writer.add_tensor(renamed, gguf.quantize(values, kind), raw_dtype=kind)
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


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, family: _Family) -> None:
    tokenizer = _read(folder, "tokenizer.json")
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens = sorted(ids, key=ids.get)
    # The engine leaves control tokens out of a reply, and <tool_call> must stay in it.
    kinds = {token["content"]: "CONTROL" if token["special"] else "USER_DEFINED" for token in added}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(family.tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType[kinds.get(token, "NORMAL")] for token in tokens])
    writer.add_add_bos_token(False)
    special = gguf.SpecialVocab(folder, load_merges=True)
    special.chat_template = family.chat_template or special.chat_template
    special.add_to_gguf(writer, quiet=True)


def _values(name: str, tensor: LocalTensor, config: dict[str, Any]) -> Any:
    rows = tensor.mmap_bytes().reshape(*tensor.shape[:-1], -1)
    values = gguf.dequantize(rows, gguf.GGMLQuantizationType[tensor.dtype])
    if heads := _HEADS_OF.get(name.split(".")[-2]):
        # llama.cpp rotates neighbouring rows of a head, where the original pairs its two halves.
        return values.reshape(config[heads], 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    return values
