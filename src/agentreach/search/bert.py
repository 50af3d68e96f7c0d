"""Turns a BERT's safetensors weights into an 8-bit ONNX model, so that running it needs no torch."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from agentreach.core.codec import decode


def to_onnx(folder: Path) -> bytes:
    """The model takes the `input_ids` of one text, unpadded, and gives a vector for each token."""
    config = decode((folder / "config.json").read_bytes())
    graph = _Graph(load_file(folder / "model.safetensors"), config)
    hidden = graph.embeddings("input_ids")
    for number in range(config["num_hidden_layers"]):
        hidden = graph.layer(hidden, f"encoder.layer.{number}")
    inputs = [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])]
    outputs = [helper.make_tensor_value_info(hidden, TensorProto.FLOAT, None)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "bert", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)],
        ir_version=9,
    )
    return bytes(model.SerializeToString())


def _quantised(rows: NDArray[Any], top: int) -> tuple[NDArray[Any], NDArray[Any]]:
    scales = np.abs(rows).max(axis=1, keepdims=True).clip(1e-9) / top
    return np.rint(rows / scales).astype(np.int8), scales


class _Graph:
    def __init__(self, weights: dict[str, NDArray[Any]], config: dict[str, Any]) -> None:
        self.weights = {
            name.removeprefix("bert."): values.astype(np.float32, copy=False)
            for name, values in weights.items()
        }
        self.config = config
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def apply(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        output = f"n{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{output}.{at}" for at, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(value, name))
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def dense(self, hidden: str, name: str) -> str:
        # Seven bits, because eight overflow the multiplier of processors without VNNI.
        rows, scales = _quantised(self.weights[f"{name}.weight"], 63)
        bias = self.weights[f"{name}.bias"]
        return self.apply(
            "DynamicQuantizeMatMul", hidden, rows.T, scales.ravel(), "", bias, domain="com.microsoft"
        )

    def sum_and_norm(self, left: str, right: str, name: str) -> str:
        scale, bias = self.weights[f"{name}.LayerNorm.weight"], self.weights[f"{name}.LayerNorm.bias"]
        total = self.apply("Add", left, right)
        return self.apply("LayerNormalization", total, scale, bias, epsilon=self.config["layer_norm_eps"])

    def embeddings(self, ids: str) -> str:
        rows, scales = _quantised(self.weights["embeddings.word_embeddings.weight"], 127)
        words = self.apply("Cast", self.apply("Gather", rows, ids), to=TensorProto.FLOAT)
        words = self.apply("Mul", words, self.apply("Gather", scales, ids))
        places = self.weights["embeddings.position_embeddings.weight"]
        places = places + self.weights["embeddings.token_type_embeddings.weight"][0]
        length = self.apply("Shape", ids, start=1)
        return self.sum_and_norm(
            words, self.apply("Slice", places, np.zeros(1, np.int64), length), "embeddings"
        )

    def layer(self, hidden: str, name: str) -> str:
        projected = [
            self.dense(hidden, f"{name}.attention.self.{part}") for part in ("query", "key", "value")
        ]
        heads = self.config["num_attention_heads"]
        attended = self.apply("MultiHeadAttention", *projected, num_heads=heads, domain="com.microsoft")
        attended = self.dense(attended, f"{name}.attention.output.dense")
        hidden = self.sum_and_norm(hidden, attended, f"{name}.attention.output")
        widened = self.apply("Gelu", self.dense(hidden, f"{name}.intermediate.dense"))
        return self.sum_and_norm(hidden, self.dense(widened, f"{name}.output.dense"), f"{name}.output")
