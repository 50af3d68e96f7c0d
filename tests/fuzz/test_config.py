import json
import tomllib
from datetime import date

import pytest

from agentreach import ConfigError, Reach
from tests.fuzz.damage import JUNK, chances, damaged, mistyped

# Nothing here connects at the start, whatever is put in its place.
CONFIG = """
app = "shop"
store = "sqlite://"
folders = ["."]
public_url = "https://reach.example.com"
principals = { lead = ["approver"] }
model = { name = "openai:a", base_url = "http://127.0.0.1:9", extra = { a = 1 }, fallback = "vllm:b" }
limits = { max_rounds = 5 }
policy = { burst_seconds = 1.5, rules = ["operator:truth"] }
routing = { keywords_only = true }
registry = { hosts = ["api.example.com"] }
server = { port = 8080 }
credentials.crm = { type = "env", variable = "CRM_TOKEN" }
credentials.key = { type = "file", path = "key.txt" }
connectors.docs = { type = "files", folders = ["."], prefix = "" }
connectors.out = { type = "export", folder = "out" }
connectors.api = { type = "http", hosts = ["api.example.com"], headers = { a = "b" }, credential = "crm" }
tools.read_file = { timeout = 5, rate = "1/s", roles = ["a"], fallback = "list_files" }
tools.list_files.bounds.path.allow = ["a*"]
agents.clerk = { description = "Reads.", tools = ["read_file"], input = { type = "object" } }
triggers.daily = { cron = "0 9 * * *", timezone = "Asia/Shanghai", task = "Go.", roles = ["a"] }
triggers.low = { event = "stock.low", filter = "a > `1`", rate = "1/s", task = "Go.", agent = "clerk" }
sources.hook = { type = "webhook", scheme = "github", secret = "0123456789abcdef" }
"""
VALUES = [it for it in JUNK if it not in (None, [None])] + [
    float("inf"),
    float("nan"),
    date(2027, 1, 1),
    "~x/y",
    "${",
]
PIECES = [*"{}[]=.,'\"\n订", "9" * 5000, "\nclock = 1\n", "\nfolder = 1\n", "\nself = 1\n", "\\ud800", "${A}"]


def in_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {in_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(in_toml, value)) + "]"
    return json.dumps(value) if isinstance(value, str | bool) else str(value)


@pytest.fixture
def opened(tmp_path):
    return lambda text: open_config(tmp_path, text)


async def open_config(folder, text):
    (folder / "reach.toml").write_text(text, "utf-8")
    async with Reach.from_config(folder / "reach.toml") as reach:
        return reach.runtime.model()


def damaged_config(chance):
    if chance.random() < 0.2:
        return mistyped(CONFIG, chance, PIECES)
    tables = damaged(tomllib.loads(CONFIG), chance, 1, VALUES)
    return "".join(f"{key} = {in_toml(value)}\n" for key, value in tables.items())


async def test_a_damaged_file_opens_or_gets_a_clear_error(opened):
    assert await opened(CONFIG)
    for chance in chances(30):
        try:
            assert await opened(damaged_config(chance))
        except ConfigError as error:
            assert str(error).strip()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('folder = "data"', 'folder: there is no such key. Did you mean "folders"'),
        ("clock = 1", "clock: there is no such key"),
        ("app = " + "9" * 5000, "not valid TOML"),
        ("server" + ".a" * 150 + " = 1", "server: it is nested over 100 deep"),
        ("server = {a" + ' . "b"' * 1000 + " = 1}", "a key that is nested over 100 deep"),
        ('folders = ["\\u0000"]', r"folders\[0\]: it holds a NUL"),
        (
            'model = { name = "vllm:a", timeout_seconds = inf }',
            "model.timeout_seconds: it should be a finite",
        ),
        ("policy.approval_seconds = inf", "policy.approval_seconds: it should be a finite"),
    ],
    ids=lambda text: text[:20],
)
async def test_a_value_that_cannot_work_is_refused_by_its_key(opened, text, problem):
    with pytest.raises(ConfigError, match=problem):
        await opened(text)
