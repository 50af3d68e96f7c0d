import json
import math

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from agentreach.routing.router import Router
from agentreach.search.local import LocalEmbeddingModel
from agentreach.search.settings import RoutingSettings

WORDS = ["?", "refund", "an", "order"]
WIDTH, HEADS = 32, 4
ROUNDING = 0.2  # of 8-bit arithmetic, on values that spread from -2 to 2


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def weights(folder):
    """A small BERT with random weights, saved in the folder."""
    shapes = {
        f"embeddings.{name}_embeddings.weight": (rows, WIDTH)
        for name, rows in [("word", len(WORDS)), ("position", 128), ("token_type", 2)]
    }
    layers = {"embeddings.LayerNorm": (WIDTH,)}
    for prefix in "encoder.layer.0", "encoder.layer.1":
        square = [
            "attention.self.query",
            "attention.self.key",
            "attention.self.value",
            "attention.output.dense",
        ]
        layers |= {f"{prefix}.{name}": (WIDTH, WIDTH) for name in square}
        layers |= {f"{prefix}.{name}.LayerNorm": (WIDTH,) for name in ["attention.output", "output"]}
        layers |= {f"{prefix}.intermediate.dense": (64, WIDTH), f"{prefix}.output.dense": (WIDTH, 64)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    weights = {
        name: random.normal("Norm.weight" in name, 0.2, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    config = {"model_type": "bert", "hidden_act": "gelu", "layer_norm_eps": 1e-12}
    (folder / "config.json").write_text(
        json.dumps(config | {"num_hidden_layers": 2, "num_attention_heads": HEADS})
    )
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(folder / "tokenizer.json")
    return weights


def bert(weights, ids):
    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    word, place, kind = (
        weights[f"embeddings.{name}_embeddings.weight"] for name in ["word", "position", "token_type"]
    )
    x = norm(word[ids] + place[: len(ids)] + kind[0], "embeddings")
    for layer in "encoder.layer.0", "encoder.layer.1":
        q, k, v = (
            dense(x, f"{layer}.attention.self.{name}").reshape(len(ids), HEADS, -1).swapaxes(0, 1)
            for name in ["query", "key", "value"]
        )
        attention = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(WIDTH / HEADS))
        mixed = (attention / attention.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(ids), -1)
        x = norm(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        wide = dense(x, f"{layer}.intermediate.dense")
        wide = wide * (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
        x = norm(x + dense(wide, f"{layer}.output.dense"), f"{layer}.output")
    return x


async def test_a_converted_model_computes_what_bert_does(weights, folder, tmp_path):
    [tokens] = await LocalEmbeddingModel(str(folder), tmp_path).encode(["refund an order"])
    np.testing.assert_allclose(tokens, bert(weights, [1, 2, 3]), atol=ROUNDING)


async def test_within_a_budget_only_the_longest_texts_are_cut(weights, folder, tmp_path):
    rows = await LocalEmbeddingModel(str(folder), tmp_path).encode(
        ["order " * 500, "refund an order"], budget=40
    )
    assert [len(each) for each in rows] == [37, 3]


async def test_a_model_that_pools_by_its_first_token_is_read_that_way(weights, folder, tmp_path):
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    [rows] = await LocalEmbeddingModel(str(folder), tmp_path).encode(["refund an order"])
    np.testing.assert_allclose(rows, bert(weights, [1, 2, 3])[:1], atol=ROUNDING)


async def test_a_folder_serves_every_language_as_safetensors_or_onnx(weights, folder, shop, tmp_path):
    settings = RoutingSettings(model=str(folder), cache=tmp_path)
    converted = await Router(settings).explain("退款 refund", shop)
    next(tmp_path.glob("*.onnx")).rename(folder / "model.onnx")
    (folder / "model.safetensors").unlink()
    assert await Router(settings).explain("退款 refund", shop) == converted
    assert converted.method == f"keywords and meaning ({folder})"


@pytest.mark.parametrize(("name", "cause"), [("", "needs tokenizer.json"), ("missing", "no such folder")])
async def test_a_folder_without_a_model_means_keywords_and_says_why(shop, tmp_path, name, cause):
    router = Router(RoutingSettings(model=str(tmp_path / name), cache=tmp_path))
    assert (await router.rank("refund", shop))[0].name == "refund_order"
    assert cause in router.method
