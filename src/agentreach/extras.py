"""The optional parts of an install: which are missing, and the command that adds one."""

import json
import os
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agentreach.core.errors import ConfigError
from agentreach.i18n import joined, phrase

DISTRIBUTION = "agent-reach-runtime"

# The modules that each extra of pyproject.toml brings. A name in brackets is an extra that it includes.
_MODULES = {
    "a2a": "[server] a2a httpx",
    "bedrock": "aws_bedrock_token_generator botocore",
    "browser": "[images] playwright",
    "charts": "matplotlib noto_cjk_sans_otc",
    "demo": "[charts] [email] [files] [sql] aiosmtpd",
    "email": "[web] aiosmtplib chardet imapclient",
    "embeddings": "[search] huggingface_hub onnx onnxruntime safetensors tokenizers",
    "files": "[images] chardet docx python_calamine re2 xlsxwriter",
    "images": "PIL pi_heif pypdfium2",
    "langchain": "langchain langchain_core langgraph",
    "local": "gguf huggingface_hub xllamacpp",
    "mcp": "httpx2 mcp mcp_types",
    "mysql": "[sql] pymysql",
    "openai-agents": "agents openai",
    "openapi": "yaml",
    "postgres": "[sql] procrastinate psycopg psycopg_pool",
    "pydantic-ai": "pydantic_ai",
    "redis": "redis",
    "search": "bm25s numpy Stemmer",
    "server": (
        "[mcp] [vault] fastapi fastapi_swagger jinja2 jwt prometheus_client "
        "python_multipart sse_starlette uvicorn"
    ),
    "slack": "slack_sdk",
    "sql": "sqlglot",
    "vault": "cryptography",
    "vertex": "google.auth requests",
    "web": "lxml w3lib",
}


class MissingExtra(ConfigError, ImportError):
    """A part is used whose packages are not installed."""


def require(extra: str, what: str, otherwise: str = "") -> None:
    """`what` begins the message. `otherwise` names a way to do without the extra."""
    if not is_installed(extra):
        raise MissingExtra(advice(extra, what, otherwise))


def advice(extra: str, what: str, otherwise: str = "") -> str:
    # The command comes last, so that no full stop is copied with it.
    needs = phrase("extra.missing", what=what, extra=extra)
    return joined([needs, otherwise, phrase("extra.install", command=install_command(extra))])


def connector(name: str) -> str:
    """A connector, as the `what` of a message."""
    return phrase("extra.for_connector", name=name)


def missing() -> list[str]:
    return [extra for extra in _MODULES if not is_installed(extra)]


def is_installed(extra: str) -> bool:
    """Imports none of its packages, since some take seconds."""
    names = _MODULES[extra].split()
    try:
        return all(is_installed(name[1:-1]) if name[0] == "[" else find_spec(name) for name in names)
    except ModuleNotFoundError:  # the parent of a dotted name
        return False


def install_command(extras: str) -> str:
    """For this interpreter, with the installer and from the source that this copy came from."""
    from importlib.metadata import distributions

    installed = next(iter(distributions(name=DISTRIBUTION)), None)
    if installed is None:  # a checkout on the import path
        return _line(sys.executable, "-m", "pip", "install", "-e", f"{Path(__file__).parents[2]}[{extras}]")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    wanted = _requirement(origin, extras, installed.version)
    if (installed.read_text("INSTALLER") or "").strip() == "uv":  # its environments have no pip
        return _line("uv", "pip", "install", "--python", sys.executable, *wanted)
    return _line(sys.executable, "-m", "pip", "install", *wanted)


def _requirement(origin: dict[str, Any], extras: str, version: str) -> list[str]:
    """`origin` is the installer's record of the source, as PEP 610 defines it."""
    from urllib.request import url2pathname

    name = f"{DISTRIBUTION}[{extras}]"
    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        url = url.replace("file:///", "file://localhost/")  # the pip of Python 3.11 wants a host here
        return [f"{name} @ {vcs['vcs']}+{url}@{vcs['commit_id']}{folder}"]
    if url.startswith(("http:", "https:")):
        return [f"{name} @ {url}"]
    if url and (path := Path(url2pathname(urlsplit(url).path))).exists():
        is_editable = origin.get("dir_info", {}).get("editable")
        return ["-e", f"{path}[{extras}]"] if is_editable else [f"{path}[{extras}]"]
    # The installed copy satisfies this, so only the extra's packages are fetched.
    return [f"{name}=={version}"]


def _line(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
