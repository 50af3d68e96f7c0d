"""What differs between providers, as data."""

from dataclasses import dataclass
from typing import Literal

SchemaRule = Literal["plain_root", "typed_nodes", "no_const"]

# An address that we do not know may lead to any provider. DashScope's throttle links to "#token-limit".
_NO_CREDIT = (
    r"(?s)\A(?!.*#token-limit).*insufficient_quota|exceeded_current_quota|billing_hard_limit"
    r'|credit balance is too low|Arrearage|AccountOverdue|"code":\s*"?1113\b'
)


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    api: Literal["chat", "responses", "messages"] = "chat"
    base_url: str = ""
    hosts: tuple[str, ...] = ()  # domains, or a ":port", by which an address shows this provider
    base_path: str = ""  # added to an address that has no path
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()
    key_header: str = "Authorization"
    context_tokens: int | None = None
    schema_rules: tuple[SchemaRule, ...] = ()
    call_id_pattern: str = ""  # where set, ids in the history must match it and be unique
    # A pattern in the errors that say the credit is spent. Their status is often that of a throttle.
    no_credit: str = _NO_CREDIT
    # The rest concerns Chat Completions alone.
    output_limit_field: str = "max_tokens"
    max_tools: int | None = None
    null_content: bool = True  # whether a turn of only calls may say `"content": null`
    needs_reasoning: bool = False  # whether each turn with calls must carry `reasoning_content`
    needs_signature: bool = False  # whether calls must carry a thought signature


COMPATIBLE = Profile("compatible")

_PROFILES = (
    Profile(
        "openai",
        api="responses",
        base_url="https://api.openai.com/v1",
        hosts=("api.openai.com",),
        base_path="/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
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
        schema_rules=("plain_root",),
        call_id_pattern=r"[a-zA-Z0-9_-]+",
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
    ),
    Profile(
        "gemini",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        hosts=("generativelanguage.googleapis.com", "aiplatform.googleapis.com"),
        url_variable="GEMINI_BASE_URL",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        schema_rules=("no_const",),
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
    ),
    Profile(
        "vllm",
        base_url="http://127.0.0.1:8000/v1",
        base_path="/v1",
        url_variable="VLLM_BASE_URL",
        key_variables=("VLLM_API_KEY",),
    ),
)
PROFILES = {profile.name: profile for profile in _PROFILES}


def profile_at(host: str, port: int | None) -> Profile | None:
    """The provider that an address belongs to, if we know it."""
    for profile in _PROFILES:
        # A region may stand before the domain, after a dot or a hyphen.
        if any(
            f".{host}".endswith((f".{known}", f"-{known}")) or known == f":{port}" for known in profile.hosts
        ):
            return profile
    return None
