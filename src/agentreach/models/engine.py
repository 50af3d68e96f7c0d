"""The process in which a local model runs. It reads its orders from stdin, and ends when stdin does.

It answers with one line: `{"address": ...}` once llama.cpp is serving, or `{"error": ...}`.
"""

import json
import os
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import Any


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent).start()
    try:
        from agentreach.models.weights import fetch_weights

        server = _serve(fetch_weights(orders["source"]), orders["context_tokens"], orders["key"])
    except Exception as error:
        print(json.dumps({"error": str(error) or repr(error)}), flush=True)
        os._exit(1)
    print(json.dumps({"address": server.listening_address}), flush=True)
    threading.Event().wait()


def _end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def _serve(weights: Path, context_tokens: int, key: str) -> Any:
    llama = import_module("xllamacpp")
    params = llama.CommonParams()
    params.model.path = str(weights)
    params.n_ctx = context_tokens
    params.api_keys = [key]
    params.ui = params.endpoint_slots = params.warmup = params.fit_params = False
    params.cache_ram_mib = 1024  # for the prompts of tasks that take turns
    params.verbosity = 0
    try:
        return llama.Server(params)
    except RuntimeError:
        raise RuntimeError(
            f"llama.cpp cannot load {weights}. Check that the file is a model in GGUF form."
        ) from None


if __name__ == "__main__":
    main()
