"""What differs between providers, as data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

SchemaRule = Literal["plain_root", "no_references", "typed_nodes", "openapi_only", "ascii_names"]

# An address that we do not know may lead to any provider. DashScope's throttle links to "#token-limit".
_NO_CREDIT = (
    r"(?s)\A(?!.*#token-limit).*insufficient_quota|exceeded_current_quota|billing_hard_limit"
    r'|credit balance is too low|Arrearage|AccountOverdue|"code":\s*"?1113\b'
)


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    api: Literal["chat", "responses", "messages"] = "chat"
    base_url: str = ""  # may hold {region}
    region_urls: Mapping[str, str] = field(default_factory=dict)  # for regions that do not follow base_url
    hosts: tuple[str, ...] = ()  # domains, or a ":port", by which an address shows this provider
    base_path: str = ""  # added to an address that has no path
    path: str = ""  # added to any address; may hold {project} and {region}
    url_variable: str = ""
    region_variables: tuple[str, ...] = ()
    project_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    key_header: str = "Authorization"
    token_variables: tuple[str, ...] = ()  # read when there is no key
    token_header: str = "Authorization"
    publisher: str = ""  # put before a model's name that has none
    body_fields: Mapping[str, Any] = field(default_factory=dict)  # with its usual API; None leaves one out
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by a pattern of model names
    is_self_hosted: bool = False  # then a model's name does not tell its window
    context_tokens: int | None = None
    output_tokens: int | None = None  # the most that the model can write, for an API that demands a limit
    vision: bool | None = None  # whether it takes images; if that is not known, they are tried
    can_force: bool = True  # False where `tool_choice` is ignored
    loads_tools: bool = False  # whether its usual API can load a tool in the middle of a conversation
    binds_thinking: bool = False  # whether thinking is valid only after the very same prompt
    schema_rules: tuple[SchemaRule, ...] = ()
    call_id_pattern: str = ""  # where set, ids in the history must match it and be unique
    # A pattern in the errors that say the credit is spent. Their status is often that of a throttle.
    no_credit: str = _NO_CREDIT
    # For Messages, where the path names the model: without a stream, and with one.
    model_paths: tuple[str, str] | None = None
    # The rest concerns Chat Completions alone.
    output_limit_field: str = "max_tokens"
    max_tools: int | None = None
    null_content: bool = True  # whether a turn of only calls may say `"content": null`
    needs_reasoning: bool = False  # whether each of the model's turns must carry `reasoning_content`
    needs_signature: bool = False  # whether calls must carry a thought signature


COMPATIBLE = Profile("compatible", is_self_hosted=True)

_CLAUDE_RULES: tuple[SchemaRule, ...] = ("plain_root", "ascii_names")
_GEMINI_RULES: tuple[SchemaRule, ...] = ("typed_nodes", "openapi_only")
_CLAUDE_CALL_ID = r"[a-zA-Z0-9_-]+"
_CLAUDE = {
    "api": "messages",
    "loads_tools": True,
    "schema_rules": _CLAUDE_RULES,
    "call_id_pattern": _CLAUDE_CALL_ID,
}

_PROFILES = (
    Profile(
        "openai",
        api="responses",
        base_url="https://api.openai.com/v1",
        hosts=("api.openai.com",),
        base_path="/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        loads_tools=True,
        schema_rules=("plain_root",),
        call_id_pattern=r".{1,40}",
        output_limit_field="max_completion_tokens",
        max_tools=128,
    ),
    Profile(
        "azure",
        api="responses",
        hosts=("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com", "openai.azure.cn"),
        base_path="/openai/v1",
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        token_variables=("AZURE_OPENAI_AD_TOKEN",),
        body_fields={"include": ["reasoning.encrypted_content"]},  # OpenAI itself needs no asking
        schema_rules=("plain_root",),
        call_id_pattern=r".{1,40}",
        output_limit_field="max_completion_tokens",
        max_tools=128,
    ),
    Profile(
        "anthropic",
        api="messages",
        base_url="https://api.anthropic.com",
        hosts=("api.anthropic.com",),
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        token_variables=("ANTHROPIC_AUTH_TOKEN",),
        loads_tools=True,
        binds_thinking=True,
        schema_rules=_CLAUDE_RULES,
        call_id_pattern=_CLAUDE_CALL_ID,
    ),
    Profile(
        "bedrock",
        base_url="https://bedrock-runtime.{region}.amazonaws.com",
        base_path="/openai/v1",
        url_variable="BEDROCK_BASE_URL",
        region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        schema_rules=("plain_root",),
        output_limit_field="max_completion_tokens",
        variants={
            "claude": {
                **_CLAUDE,
                "base_path": "/anthropic",
                "key_header": "x-api-key",
                "token_header": "x-api-key",
            }
        },
    ),
    Profile(
        "vertex",
        base_url="https://{region}-aiplatform.googleapis.com",
        region_urls={
            "global": "https://aiplatform.googleapis.com",
            "us": "https://aiplatform.us.rep.googleapis.com",
            "eu": "https://aiplatform.eu.rep.googleapis.com",
        },
        base_path="/v1",
        path="/projects/{project}/locations/{region}/endpoints/openapi",
        url_variable="VERTEX_BASE_URL",
        region_variables=("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"),
        project_variables=("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"),
        key_variables=("GOOGLE_OAUTH_ACCESS_TOKEN",),
        variants={
            "claude": {
                **_CLAUDE,
                "path": "/projects/{project}/locations/{region}/publishers/anthropic/models",
                "model_paths": ("/{model}:rawPredict", "/{model}:streamRawPredict"),
                "body_fields": {"model": None, "anthropic_version": "vertex-2023-10-16"},
            },
            "gemini": {"publisher": "google/", "needs_signature": True},
        },
    ),
    Profile(
        "openrouter",
        base_url="https://openrouter.ai/api/v1",
        hosts=("openrouter.ai",),
        base_path="/api/v1",
        url_variable="OPENROUTER_BASE_URL",
        key_variables=("OPENROUTER_API_KEY",),
        variants={"claude": {"body_fields": {"cache_control": {"type": "ephemeral"}}}},
    ),
    Profile(
        "deepseek",
        base_url="https://api.deepseek.com",
        hosts=("api.deepseek.com",),
        url_variable="DEEPSEEK_BASE_URL",
        key_variables=("DEEPSEEK_API_KEY",),
        needs_reasoning=True,
    ),
    Profile(
        "qwen",
        base_url="https://dashscope.aliyuncs.com/compatible-mode/v1",
        hosts=("dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com", "dashscope-us.aliyuncs.com"),
        url_variable="DASHSCOPE_BASE_URL",
        key_variables=("DASHSCOPE_API_KEY",),
        schema_rules=("no_references",),
        no_credit="Arrearage|FreeTierOnly|Free allocated quota",  # insufficient_quota is its limit per minute
    ),
    Profile(
        "kimi",
        base_url="https://api.moonshot.cn/v1",
        hosts=("api.moonshot.cn", "api.moonshot.ai", "api.kimi.com"),
        url_variable="MOONSHOT_BASE_URL",
        key_variables=("MOONSHOT_API_KEY", "KIMI_API_KEY"),
        schema_rules=("typed_nodes",),
        null_content=False,
        needs_reasoning=True,
    ),
    Profile(
        "glm",
        base_url="https://open.bigmodel.cn/api/paas/v4",
        hosts=("open.bigmodel.cn", "api.z.ai"),
        url_variable="ZHIPUAI_BASE_URL",
        key_variables=("ZHIPUAI_API_KEY", "ZAI_API_KEY"),
        schema_rules=("no_references",),
        can_force=False,
    ),
    Profile(
        "doubao",
        base_url="https://ark.cn-beijing.volces.com/api/v3",
        hosts=("ark.cn-beijing.volces.com", "ark.ap-southeast.bytepluses.com"),
        base_path="/api/v3",
        url_variable="ARK_BASE_URL",
        key_variables=("ARK_API_KEY", "VOLCENGINE_API_KEY"),
    ),
    Profile(
        "gemini",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        hosts=("generativelanguage.googleapis.com", "aiplatform.googleapis.com"),
        url_variable="GEMINI_BASE_URL",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        schema_rules=_GEMINI_RULES,
        needs_signature=True,
    ),
    Profile(
        "ollama",
        base_url="http://127.0.0.1:11434/v1",
        hosts=(":11434",),
        base_path="/v1",
        url_variable="OLLAMA_BASE_URL",
        key_variables=("OLLAMA_API_KEY",),
        context_tokens=4096,  # past its window Ollama cuts the prompt and says nothing, so assume its least
        is_self_hosted=True,
        can_force=False,
    ),
    Profile(
        "vllm",
        base_url="http://127.0.0.1:8000/v1",
        base_path="/v1",
        url_variable="VLLM_BASE_URL",
        key_variables=("VLLM_API_KEY",),
        is_self_hosted=True,
    ),
)
PROFILES = {profile.name: profile for profile in _PROFILES}

# What goes with a model wherever it is served, by a pattern of its name. The first match counts.
_SCHEMA_RULES: dict[str, tuple[SchemaRule, ...]] = {
    "claude": _CLAUDE_RULES,
    "gemini": _GEMINI_RULES,
    "kimi|moonshot": ("typed_nodes",),
    "glm|qwen": ("no_references",),  # GLM writes a nested argument as a string if its schema is a reference
    "gpt-": ("plain_root",),
}
_TRAITS = {
    r"claude-(3|[a-z]+-4([-.][01])?([-@]\d{8}|$))": {"loads_tools": False, "binds_thinking": False},
    r"claude-[a-z]+-(4|5([-@]\d{8}|$))": {"binds_thinking": False},
    "claude": {"binds_thinking": True},
    "deepseek|kimi|glm|qwen|minimax": {"loads_tools": False},  # their copies of Messages lack it
}
_VISION = {
    r"vision|[-_.\d]vl|glm-[\d.]+v|claude|gemini|gpt-(4o|4\.1|[5-9])": True,
    r"deepseek-(chat|reasoner|r1|v3|v4-pro)|gpt-(3\.5|oss)|\bo[13]-mini|moonshot-v1|kimi-k2(?!\.)": False,
    r"glm-(4|5(\.[12])?$)|qwen-(plus|turbo|flash|max|long)|qwen3-(max|coder)": False,
}
_OUTPUT_TOKENS = {
    r"claude-[a-z]+-4[-.]5": 64_000,
    r"claude-[a-z]+-(4[-.][6-9]|[5-9])": 128_000,
}
# A window that is put too high corrects itself at the provider's first overflow error.
_CONTEXT_TOKENS = {
    r"claude-[a-z]+-(4[-.][6-9]|[5-9])|gemini-|deepseek-(flash|v4)|kimi-k3|glm-5\.[2-9]|gpt-4\.1": 1_000_000,
    r"gpt-(5\.[4-9](?!-mini|-nano)|6)|qwen-(plus|flash)|qwen(3\.[5-9]|4)-(plus|flash|max)": 900_000,
    r"gpt-5(?!.*chat)|kimi-k2\.|qwen3-max": 250_000,
    r"claude-|glm-(4\.[67]|5)": 200_000,
}


def for_model(profile: Profile, model: str) -> Profile:
    """The provider's profile, with what is known of this one of its models."""

    def known(table: Mapping[str, Any]) -> Any:
        return next((value for pattern, value in table.items() if re.search(pattern, model, re.I)), None)

    profile = replace(profile, **(known(profile.variants) or {}) | (known(_TRAITS) or {}))
    return replace(
        profile,
        schema_rules=(*profile.schema_rules, *(known(_SCHEMA_RULES) or ())),
        vision=known(_VISION),
        output_tokens=known(_OUTPUT_TOKENS),
        context_tokens=profile.context_tokens if profile.is_self_hosted else known(_CONTEXT_TOKENS),
    )


def profile_at(host: str, port: int | None) -> Profile | None:
    """The provider that an address belongs to, if we know it."""
    for profile in _PROFILES:
        # A region may stand before the domain, after a dot or a hyphen.
        if any(
            f".{host}".endswith((f".{known}", f"-{known}")) or known == f":{port}" for known in profile.hosts
        ):
            return profile
    return None
