"""Where one provider departs from the format that it speaks."""

import pytest

from agentreach.core.messages import Reply, UserMessage
from agentreach.models.scripted import call
from tests.models.providers import Canned, Provider, stream
from tests.models.talk import Talk


def ended(finish, text=""):
    return stream({"choices": [{"delta": {"content": text}, "finish_reason": finish}]})


async def test_deepseek_gets_reasoning_with_answers_that_had_none(load):
    with Provider("deepseek", "-", "Two.", "Three.") as provider:
        talk = Talk(load(provider.settings()), Reply("By another model."), UserMessage("And?"))
        await talk.turn()
        talk.request.messages.append(UserMessage("And?"))
        assert (await talk.turn()).text == "Three."


async def test_streamed_pieces_of_signed_thinking_go_back_as_one_block(load):
    with Provider("openrouter", call("get_time"), "Noon.") as provider:
        talk = Talk(load(provider.settings()), streamed=True)
        await talk.turn()
        await talk.turn()
    [said] = [message for message in provider.requests[1]["messages"] if message["role"] == "assistant"]
    assert len(said["reasoning_details"]) == 1


async def test_geminis_malformed_call_is_asked_for_again_and_its_filter_is_a_refusal(load):
    with Provider("gemini") as provider:
        provider.faults = [
            ended("function_call_filter: MALFORMED_FUNCTION_CALL"),
            ended("content_filter: RECITATION", "It was the best of"),
        ]
        assert (await Talk(load(provider.settings())).turn()).stop == "refusal"


@pytest.mark.parametrize(
    ("name", "output", "window"),
    [
        ("anthropic:claude-sonnet-5", 128_000, 1_000_000),
        ("anthropic:claude-haiku-4-5-20251001", 64_000, 200_000),
        ("anthropic:claude-sonnet-4-20250514", 8192, 200_000),
        ("anthropic:claude-3-5-haiku-20241022", 8192, 200_000),
        ("bedrock:global.anthropic.claude-opus-4-8", 128_000, 1_000_000),
        ("anthropic:unknown", 8192, None),
    ],
)
async def test_claude_gets_its_own_output_limit_and_window(name, output, window, load):
    with Provider("anthropic", "OK") as provider:
        model = load(provider.settings(name=name))
        await Talk(model).turn()
    assert (provider.requests[0]["max_tokens"], model.context_tokens) == (output, window)


async def test_a_name_does_not_tell_the_window_of_a_model_that_is_self_hosted(load):
    assert [load(f"{it}:deepseek-v4-pro").context_tokens for it in ("vllm", "ollama")] == [None, 4096]


@pytest.mark.parametrize(("kind", "requests"), [("glm", 1), ("ollama", 1), ("compatible", 2)])
async def test_a_server_that_ignores_a_forced_tool_is_asked_in_words(kind, requests, load):
    def obey_words(body):
        return call("get_time") if "Call the tool get_time" in str(body["messages"][-1]) else "Noon."

    with Provider(kind, obey_words) as provider:
        talk = Talk(load(provider.settings()), streamed=True)
        talk.request.force_tool = "get_time"
        reply = await talk.turn()
    assert (reply.calls[0].name, talk.shown, len(provider.requests)) == ("get_time", "", requests)
    assert reply.usage.output_tokens == 30 * requests


async def test_azure_is_asked_for_the_reasoning_that_it_needs_back(load):
    with Provider("azure", call("get_time"), "Noon.") as provider:
        talk = Talk(load(provider.settings()))
        await talk.turn()
        await talk.turn()
    assert "reasoning" in [item.get("type") for item in provider.requests[1]["input"]]


@pytest.mark.parametrize(
    ("kind", "field", "complaint"),
    [
        ("azure", "include", "Encrypted content is not supported with this model."),
        ("openai", "prompt_cache_key", "Unknown parameter: 'prompt_cache_key'."),
        ("anthropic", "cache_control", "cache_control: Extra inputs are not permitted"),
    ],
)
async def test_an_optional_field_that_is_refused_or_omitted_is_not_sent(kind, field, complaint, load):
    with Provider(kind, "OK") as provider:
        provider.faults = [Canned(400, {"error": {"message": complaint}})]
        model = load(provider.settings(retries=0))
        for each in (model, model, load(provider.settings(omit=[field]))):
            await Talk(each).turn()
    assert [field in body for body in provider.requests] == [True, False, False, False]
