"""Names, settings and variables. Nothing here sends a request to a provider's real address."""

import subprocess
import sys

import pytest
from pydantic import ValidationError

from agentreach.core.errors import ConfigError
from agentreach.models.load import load_model, model_from_environment
from agentreach.models.settings import ModelSettings
from tests.models.providers import KEY, Provider


@pytest.mark.parametrize(
    ("name", "base_url", "api", "profile"),
    [
        ("openai:m", None, "responses", "openai"),
        ("openai:m", "https://shop.openai.azure.com", "responses", "azure"),
        ("openai:m", "https://llm.example.com/v1", "chat", "compatible"),
        ("openai:m", "https://api.openai.com.example.com/v1", "chat", "compatible"),
        ("openai:m", "https://api.deepseek.com/v1", "chat", "deepseek"),
        ("openai:m", "https://us-central1-aiplatform.googleapis.com/v1/openapi", "chat", "gemini"),
        ("openai:m", "https://api.anthropic.com/v1", "chat", "compatible"),
        ("openai:m", "http://localhost:11434/v1", "chat", "ollama"),
        ("anthropic:m", "https://api.deepseek.com/anthropic", "messages", "anthropic"),
        ("Kimi: m", "https://llm.example.com/v1", "chat", "kimi"),
    ],
)
def test_the_prefix_and_the_address_choose_the_api_and_the_profile(name, base_url, api, profile):
    endpoint = load_model(ModelSettings(name=name, base_url=base_url, api_key=KEY)).endpoint
    assert (endpoint.model, endpoint.api, endpoint.profile.name) == ("m", api, profile)


def test_a_name_keeps_its_own_colons_and_the_profile_gives_the_window():
    model = load_model("ollama:qwen3:8b")
    assert (model.endpoint.model, model.context_tokens) == ("qwen3:8b", 4096)


def test_a_provider_gets_its_own_key_before_that_of_openai(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-openai")
    monkeypatch.setenv("DEEPSEEK_API_KEY", "key-for-deepseek")
    settings = ModelSettings(name="openai:m", base_url="https://api.deepseek.com")
    assert load_model(settings).secrets == ["key-for-deepseek"]
    assert load_model("vllm:m").secrets == []


def test_a_stand_in_key_is_not_a_secret_to_scrub_from_data():
    assert load_model(ModelSettings(name="vllm:m", api_key="EMPTY")).secrets == []


@pytest.mark.parametrize("ending", ["/v1", "/v1/", "/v1/chat/completions", "/v1 \n"])
async def test_the_usual_variables_reach_a_server(ending, monkeypatch, load):
    with Provider("compatible", "OK") as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.origin + ending)
        monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
        monkeypatch.setenv("OPENAI_MODEL", "org/m")
        assert "openai:org/m answered in" in await load(model_from_environment()).check()
    assert (provider.paths, provider.requests[0]["model"]) == (["/v1/chat/completions"], "org/m")


@pytest.mark.parametrize(
    ("kind", "ending", "path"),
    [
        ("azure", "/?api-version=preview", "/openai/v1/responses?api-version=preview"),
        ("anthropic", "", "/v1/messages"),
        ("ollama", "", "/v1/chat/completions"),
    ],
)
async def test_a_bare_endpoint_gets_the_providers_path(kind, ending, path, load):
    with Provider(kind, "OK") as provider:
        await load(provider.settings(base_url=provider.origin + ending)).check()
    assert provider.paths == [path]


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({}, None),
        ({"OPENAI_API_KEY": "k"}, None),
        ({"OPENAI_MODEL": "m"}, None),
        ({"ANTHROPIC_MODEL": "m", "ANTHROPIC_API_KEY": "k"}, "anthropic:m"),
        ({"QWEN_MODEL": "m", "DASHSCOPE_API_KEY": "k"}, "qwen:m"),
        ({"REACH_MODEL": "local:", "OPENAI_MODEL": "m", "OPENAI_API_KEY": "k"}, "local:"),
    ],
)
def test_the_environment_names_a_model_only_where_it_is_plain(variables, name, monkeypatch):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert model_from_environment() == name


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ("gpt-5", 'Write it like "openai:gpt-5"'),
        ("opnai:m", 'Did you mean "openai"'),
        ("openai:", "has no name"),
        ("openai:m", "Set OPENAI_API_KEY"),
        ("azure:m", "Set AZURE_OPENAI_ENDPOINT"),
        ({"name": "vllm:m", "base_url": "localhost:8000"}, "model.base_url is not a web address"),
        ({"name": "vllm:m", "profile": "kimmi"}, 'Did you mean "kimi"'),
        ({"name": "vllm:m", "api_key": f"“{KEY}”"}, "Copy the key again"),
        ({"name": "vllm:m", "api_key": KEY, "base_url": "http://ops:pass@llm.test"}, "Remove one"),
        ({"name": "vllm:m", "fallback": "deepseek:m"}, "Set DEEPSEEK_API_KEY"),
    ],
)
def test_a_mistake_names_its_fix(settings, fix):
    with pytest.raises(ConfigError, match=fix) as caught:
        load_model(ModelSettings.model_validate(settings))
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("given", [{"apikey": KEY}, {"extra": {"messages": [KEY]}}, {"retries": -1}])
def test_bad_settings_are_refused_without_showing_values(given):
    with pytest.raises(ValidationError, match=next(iter(given))) as caught:
        ModelSettings(name="openai:m", **given)
    assert KEY not in str(caught.value)


def test_naming_or_scripting_a_model_imports_no_http_client():
    code = "import sys, agentreach.models.load, agentreach.models.scripted; print('aiohttp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
