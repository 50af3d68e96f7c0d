"""An embedding model on this machine: a folder, or a download from the Hugging Face hub."""

import asyncio
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from filelock import FileLock
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from agentreach.core.codec import decode, digest

MIN_TOKENS = 12
MAX_TOKENS = 128  # of one text
HUB_SECONDS = 3
_SAFETENSORS = "model.safetensors"
_QUANTISED = ("onnx/model_quantized.onnx", "model_quantized.onnx")
_FULL_PRECISION = ("onnx/model.onnx", "model.onnx")
_POOLING = "1_Pooling/config.json"

log = logging.getLogger("agentreach")


class LocalEmbeddingModel:
    def __init__(self, name: str, cache: Path) -> None:
        """Blocks while it downloads, converts and loads."""
        folder = Path(name).expanduser()
        if not folder.is_dir():
            folder = _fetched(name, cache)
        weights = _weights(folder)
        self.identity = digest([str(weights.resolve()), weights.stat().st_size, weights.stat().st_mtime_ns])
        self._threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "embedding")
        tokenizer = self._threads.submit(lambda: Tokenizer.from_file(folder / "tokenizer.json").compile())
        if weights.name == _SAFETENSORS:
            weights = _converted(folder, cache / f"{self.identity}.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # texts run side by side instead
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._tokenizer = tokenizer.result()
        pooling = decode((folder / _POOLING).read_bytes()) if (folder / _POOLING).exists() else {}
        self._first_token_only = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"

    async def encode(self, texts: Sequence[str], budget: int | None = None) -> list[NDArray[np.float32]]:
        longest = MAX_TOKENS
        if budget:  # the longest texts lose their ends
            lengths = [len(self._ids(text, longest)) for text in texts]
            while longest > MIN_TOKENS and sum(min(length, longest) for length in lengths) > budget:
                longest -= 1
        run = asyncio.get_running_loop().run_in_executor
        return await asyncio.gather(*(run(self._threads, self._run, text, longest) for text in texts))

    def _ids(self, text: str, longest: int) -> list[int]:
        return self._tokenizer.encode(text, padding=None, truncation=Truncation(longest)).ids

    def _run(self, text: str, longest: int) -> NDArray[np.float32]:
        # One text at a time: no work is spent on padding, and in an 8-bit batch texts affect each other.
        ids = np.array([self._ids(text, longest)], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {name: known[name] for name in self._inputs})[0][0]
        rows = np.atleast_2d(np.asarray(output, np.float32))
        return rows[:1] if self._first_token_only else rows


def _quickest_first(folder: Path) -> tuple[str, ...]:
    config = decode((folder / "config.json").read_bytes()) if (folder / "config.json").exists() else {}
    convertible = (config.get("model_type"), config.get("hidden_act")) == ("bert", "gelu")
    return (*_QUANTISED, *[_SAFETENSORS] * convertible, *_FULL_PRECISION)


def _weights(folder: Path) -> Path:
    for name in _quickest_first(folder):
        if (folder / name).exists() and (folder / "tokenizer.json").exists():
            return folder / name
    raise FileNotFoundError(f"{folder} needs tokenizer.json, and model.onnx or a BERT's {_SAFETENSORS}")


def _fetched(name: str, cache: Path) -> Path:
    """The hub is asked once. From then on a note of where the files are makes a start need no network."""
    if name.startswith((".", "~")) or Path(name).is_absolute():
        raise FileNotFoundError("there is no such folder")
    note = cache / f"{digest(name)}.path"
    if note.exists() and (folder := Path(note.read_text("utf-8"))).joinpath("tokenizer.json").exists():
        return folder
    folder = _download(name)
    _weights(folder)  # a download cut short earns no note
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    note.write_text(str(folder), "utf-8")
    return folder


def _download(name: str) -> Path:
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    wanted = ["config.json", "tokenizer.json", _POOLING]
    try:
        # Downloads retry for minutes; this question fails at once where the hub is blocked.
        offered = {file.rfilename for file in HfApi().model_info(name, timeout=HUB_SECONDS).siblings or ()}
    except Exception as error:
        try:
            return Path(snapshot_download(name, allow_patterns=wanted, local_files_only=True))
        except OSError:
            raise error from None
    log.warning("Downloading %s to search by meaning. This happens once.", name)
    with disable_progress_bars():  # they would overprint the caller's
        folder = Path(snapshot_download(name, allow_patterns=wanted))
        weights = [file for file in _quickest_first(folder) if file in offered][:1]
        return Path(snapshot_download(name, allow_patterns=wanted + weights))


def _converted(folder: Path, target: Path) -> Path:
    if not target.exists():
        from agentreach.search.bert import to_onnx

        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                partial = target.with_suffix(".partial")
                partial.write_bytes(to_onnx(folder))
                partial.replace(target)
    return target
