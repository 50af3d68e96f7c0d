"""What each provider's own errors are taken to mean."""

import pytest

from agentreach.models.base import ModelError
from tests.models.providers import Canned, Provider, stream
from tests.models.talk import Talk

BILLING = "You exceeded your current quota, please check your plan and billing details."
TOKEN_LIMIT = f"{BILLING} For details, see: https://help.aliyun.com/zh/model-studio/error-code#token-limit"
PASSING, FIXABLE, LASTING = ("unavailable", False), ("rejected", True), ("rejected", False)


def error(status, code, message="No."):
    body = {"error": {"code": code, "message": message}}
    return stream(body) if status == 200 else Canned(status, body)


def failed_response(code):
    response = {"status": "failed", "output": [], "error": {"code": code, "message": "No."}}
    return stream({"type": "response.failed", "response": response})


async def failure_of(kind, fault, load):
    with Provider(kind) as provider, pytest.raises(ModelError) as caught:
        provider.faults = [fault] * 2
        await Talk(load(provider.settings())).turn()
    assert len(provider.requests) == (2 if caught.value.code == "unavailable" else 1)
    return caught.value


@pytest.mark.parametrize(
    ("kind", "fault", "meaning"),
    [
        ("openai", error(429, "insufficient_quota", BILLING), FIXABLE),
        ("openai", failed_response("insufficient_quota"), FIXABLE),
        ("openai", failed_response("rate_limit_exceeded"), PASSING),
        ("openai", failed_response("bio_policy"), LASTING),
        ("openai", failed_response("misalignment_policy_violation"), LASTING),
        ("openai", failed_response("data_residency_mismatch"), LASTING),
        ("anthropic", error(400, None, "Your credit balance is too low to access the API."), FIXABLE),
        ("deepseek", error(402, None, "Insufficient Balance"), FIXABLE),
        ("qwen", error(429, "insufficient_quota", BILLING), PASSING),
        ("qwen", error(200, "insufficient_quota", BILLING), PASSING),
        ("qwen", error(400, "Arrearage"), FIXABLE),
        ("qwen", error(200, "data_inspection_failed"), LASTING),
        ("compatible", error(429, "insufficient_quota", TOKEN_LIMIT), PASSING),
        ("glm", error(429, "1113", "余额不足或无可用资源包,请充值。"), FIXABLE),
        ("glm", error(429, "1302", "您的账户已达到速率限制"), PASSING),
        ("kimi", error(429, "exceeded_current_quota_error"), FIXABLE),
        ("gemini", Canned(400, [{"error": {"details": [{"reason": "API_KEY_INVALID"}]}}]), FIXABLE),
        ("gemini", error(400, 400, "API key expired. Please renew the API key."), FIXABLE),
        ("compatible", error(400, None, "Incorrect API key provided: xa***Qp."), FIXABLE),
        ("gemini", error(429, 429, BILLING), PASSING),
        ("compatible", error(200, 402), FIXABLE),
        ("compatible", error(200, 400), LASTING),
        ("compatible", error(200, 502), PASSING),
    ],
)
async def test_an_error_passes_needs_a_person_or_lasts(kind, fault, meaning, load):
    failure = await failure_of(kind, fault, load)
    assert (failure.code, failure.is_fixable) == meaning


@pytest.mark.parametrize(
    "words",
    [
        "You passed 9 input tokens. However, the model's context length is only 8 tokens",
        "The input (9 tokens) is longer than the model's context length (8 tokens).",
        "Total tokens of image and text exceed max message tokens.",
        "The number of tokens to keep from the initial prompt is greater than the context length",
        "prompt too long; exceeded max context length by 1 tokens",
        "This model's maximum prompt length is 8 but the request contains 9 tokens.",
        "Please reduce the length of the messages or completion.",
        "invalid params, context window exceeds limit",
        "Input is too long for requested model.",
        "Input tokens exceed the configured limit of 8 tokens.",
    ],
)
@pytest.mark.parametrize("status", [200, 400])
async def test_a_full_window_is_recognised_in_each_servers_words(status, words, load):
    assert (await failure_of("compatible", error(status, None, words), load)).code == "overflow"


async def test_a_gateway_does_not_hide_the_providers_reason(load):
    metadata = {"raw": '{"type": "error", "error": {"message": "tools.0: bad schema"}}'}
    fault = Canned(400, {"error": {"message": "Provider returned error", "code": 400, "metadata": metadata}})
    assert "Provider returned error: tools.0: bad schema" in str(await failure_of("compatible", fault, load))
