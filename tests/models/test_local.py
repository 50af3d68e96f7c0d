"""The real converter and engine, on a model made here that answers "OK" to everything."""

import asyncio
import json
import struct
import subprocess
import sys
import threading
from functools import partial
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from agentreach.core.errors import ConfigError
from agentreach.models import local
from agentreach.models.base import ModelError
from agentreach.models.convert import write_gguf
from agentreach.models.load import load_model
from agentreach.models.settings import ModelSettings
from tests.models.talk import Talk

WIDTH = 32
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


def tokens():
    """One token for each byte, spelled as byte-level tokenizers spell them."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [*SPECIAL, *map(chr, printable), *map(chr, range(256, 512 - len(printable))), "zz"]


def tensors():
    """The layer adds nothing, so each token alone picks the next: any, then O, K and the end."""
    at = tokens().index
    embedding, output = np.zeros((2, len(tokens()), WIDTH))
    embedding[:, 0] = 1
    embedding[[at("O"), at("K")]] = np.eye(WIDTH)[1:3]
    output[[at("O"), at("K"), at("<|im_end|>")]] = np.eye(WIDTH)[:3]
    layer = {f"self_attn.{part}_proj": np.zeros((WIDTH, WIDTH)) for part in "qkvo"}
    layer |= {f"mlp.{part}_proj": np.zeros((WIDTH, WIDTH)) for part in ("gate", "up", "down")}
    layer |= {f"{part}_layernorm": np.ones(WIDTH) for part in ("input", "post_attention")}
    named = {f"model.layers.0.{name}": values for name, values in layer.items()}
    return named | {"model.embed_tokens": embedding, "lm_head": output, "model.norm": np.ones(WIDTH)}


def safetensors():
    header, data = {}, b""
    for name, values in tensors().items():
        halves = (values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        offsets = [len(data), len(data) + len(halves)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": values.shape, "data_offsets": offsets}
        data += halves
    encoded = json.dumps(header).encode()
    return struct.pack("<Q", len(encoded)) + encoded + data


def model_files(model_type="llama", first_splitter="Digits"):
    config = {"model_type": model_type, "num_hidden_layers": 1, "max_position_embeddings": 8192}
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "rms_norm_eps": 1e-5, "rope_theta": 10000}
    config |= {"num_attention_heads": 1, "num_key_value_heads": 1, "bos_token_id": 1, "eos_token_id": 2}
    tokenizer = {
        "added_tokens": [{"id": at, "content": token, "special": True} for at, token in enumerate(SPECIAL)],
        "pre_tokenizer": {"pretokenizers": [{"type": first_splitter}, {"type": "ByteLevel"}]},
        "model": {"vocab": {token: at for at, token in enumerate(tokens())}, "merges": ["z z"]},
    }
    documents = {"config": config, "tokenizer": tokenizer, "tokenizer_config": {"chat_template": TEMPLATE}}
    files = {f"{name}.json": json.dumps(document).encode() for name, document in documents.items()}
    return files | {"model.safetensors": safetensors()}


class Hub(BaseHTTPRequestHandler):
    """As much of a model hub as a download needs."""

    def do_GET(self):
        files, name = self.server.files, self.path.split("?")[0].rpartition("/")[2]
        self.server.asked.append(name)
        listing = [
            {"type": "file", "path": path, "size": len(data), "oid": sha1(data).hexdigest()}
            for path, data in files.items()
        ]
        summary = {"id": "shop/tiny", "sha": "a" * 40, "siblings": [{"rfilename": path} for path in files]}
        body = files.get(name) or json.dumps(listing if "/tree/" in self.path else summary).encode()
        self.send_response(200)
        for header in (
            ("Content-Length", len(body)),
            ("ETag", f'"{sha1(body).hexdigest()}"'),
            ("X-Repo-Commit", "a" * 40),
        ):
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.asked = {}, []
        threading.Thread(target=partial(server.serve_forever, 0.005), daemon=True).start()
        # First, since this import reads the variables once for the whole process.
        monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "HF_ASSETS_CACHE"))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        for variable in ("HF_HOME", "HF_HUB_CACHE", "HF_ASSETS_CACHE"):
            monkeypatch.setenv(variable, str(tmp_path / variable))
        monkeypatch.setattr(local, "_engines", {})
        yield server
        server.shutdown()
    for engine in local._engines.values():
        engine.stop()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "模型").mkdir()
    for name, data in model_files().items():
        (tmp_path / "模型" / name).write_bytes(data)
    return tmp_path / "模型"


async def test_a_folder_of_safetensors_answers_streams_and_reuses_its_prompt(folder, load):
    model = load(ModelSettings(name=f"local:{folder}", context_tokens=2048))
    talks = [Talk(model, streamed=True), Talk(model)]
    replies = await asyncio.gather(*(talk.turn() for talk in talks))
    assert ([reply.text for reply in replies], talks[0].shown) == (["OK", "OK"], "OK")
    assert max(reply.usage.cached_tokens for reply in replies) > 100
    talks[1].request.system, talks[1].request.memo = "long " * 1000, {}
    talks[1].request.messages.pop()
    with pytest.raises(ModelError) as caught:
        await talks[1].turn()
    assert caught.value.code == "overflow"


async def test_a_model_is_downloaded_once_and_its_engine_comes_back_after_a_crash(hub, load):
    hub.files = model_files()
    model = load("local:shop/tiny")
    assert "no weights yet" in await model.check()
    assert hub.asked == []
    assert (await Talk(model).turn()).text == "OK"
    hub.asked.clear()
    [engine] = local._engines.values()
    engine.stop()
    assert "answered in" in await model.check()
    assert hub.asked == []


async def test_the_default_model_is_converted_and_sees_its_tools_through_its_template(hub, load):
    hub.files = model_files("smollm3", "Split")
    hub.files["model-00001-of-00001.safetensors"] = hub.files.pop("model.safetensors")
    talk = Talk(load("local:"))
    with_tools = await talk.turn()
    talk.request.tools, talk.request.memo = (), {}
    without_tools = await talk.turn()
    assert (with_tools.text, without_tools.text) == ("OK", "OK")
    assert with_tools.usage.input_tokens > without_tools.usage.input_tokens


async def test_of_a_gguf_repository_only_the_named_build_is_fetched(hub, folder, load):
    write_gguf(folder, folder / "tiny.gguf")
    hub.files = {"tiny-Q4_K_M.gguf": b"other", "tiny-q8_0.gguf": (folder / "tiny.gguf").read_bytes()}
    assert (await Talk(load("local:shop/tiny:Q8_0")).turn()).text == "OK"
    assert "tiny-Q4_K_M.gguf" not in hub.asked


async def test_weights_that_cannot_be_used_are_not_fetched(hub, load):
    hub.files = model_files("other")
    with pytest.raises(ModelError, match="Name a GGUF build"):
        await Talk(load("local:shop/tiny")).turn()
    assert "model.safetensors" not in hub.asked


async def test_a_missing_or_broken_file_is_an_error_and_no_crash(tmp_path, load):
    (tmp_path / "broken.gguf").write_text("not a model")
    for name, said in (("missing.gguf", "no such file"), ("broken.gguf", "Check that the file is a model")):
        with pytest.raises(ModelError, match=said):
            await Talk(load(f"local:{tmp_path / name}")).turn()


def test_the_engine_ends_with_a_parent_that_is_killed(folder):
    code = (
        "import os, sys; from agentreach.models.local import running_engine;"
        "print(*running_engine(sys.argv[1], 256).started.result(), flush=True); os.kill(os.getpid(), 9)"
    )
    # The engine shares the parent's stderr, so this returns only when both are gone.
    done = subprocess.run([sys.executable, "-c", code, folder], capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "address"


def test_without_the_extra_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r"pip install .*\[local\]"):
        load_model("local:")
