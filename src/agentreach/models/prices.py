"""What a model's turn costs: by the user's own table, or else by the one that `genai-prices` ships."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from agentreach.core.messages import Usage
from agentreach.core.money import DEFAULT_CURRENCY, EXACT, UNKNOWN, Cost, total

Rate = Annotated[Decimal, Field(ge=0, max_digits=24, decimal_places=12)]

# Our names of providers, and those of genai-prices.
_PROVIDERS = {
    "anthropic": "anthropic",
    "azure": "azure",
    "bedrock": "aws",
    "deepseek": "deepseek",
    "gemini": "google",
    "glm": "zhipuai",
    "kimi": "moonshotai",
    "openai": "openai",
    "openrouter": "openrouter",
    "vertex": "google",
}


class Price(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Rate
    """The price of a million input tokens that are neither read from the cache nor written to it."""
    output: Rate
    """The price of a million output tokens."""
    cache_read: Rate | None = None
    """The price of a million tokens read from the cache. The default is `input`."""
    cache_write: Rate | None = None
    """The price of a million tokens written to the cache. The default is `input`."""
    currency: Annotated[str, StringConstraints(pattern="^[A-Za-z]{3}$", to_upper=True)] = DEFAULT_CURRENCY
    """A code of three letters, such as `CNY`."""

    def cost_of(self, usage: Usage) -> Cost:
        rates = (
            (self.input, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens),
            (self.output, usage.output_tokens),
            (self.input if self.cache_read is None else self.cache_read, usage.cached_tokens),
            (self.input if self.cache_write is None else self.cache_write, usage.cache_write_tokens),
        )
        parts = (EXACT.scaleb(EXACT.multiply(rate, tokens), -6) for rate, tokens in rates)
        return total(Cost({self.currency: part}) for part in parts)


class Seller(NamedTuple):
    """Who answers for a model, where its address or settings show more than its prefix does."""

    provider: str = ""
    address: str = ""


def sellers_of(model: object) -> Mapping[str, Seller]:
    """By the model's name, and that of each fallback. A user's own model class has none."""
    return getattr(model, "sellers", {})


def cost_of(prices: Mapping[str, Price], name: str, seller: Seller | None, usage: Usage, at: float) -> Cost:
    own = prices.get(name) or prices.get(name.partition(":")[2])
    if not (usage.input_tokens or usage.output_tokens):  # the provider did not say
        is_free = own and not (own.input or own.output or own.cache_read or own.cache_write)
        return Cost({own.currency: Decimal(0)}) if own and is_free else UNKNOWN
    if usage.cached_tokens + usage.cache_write_tokens > usage.input_tokens:
        return UNKNOWN
    if own:
        return own.cost_of(usage)
    listed = _listing(name, seller or Seller())
    return _listed_cost(*listed, usage, at) if listed else UNKNOWN


@lru_cache(256)
def _listing(name: str, seller: Seller) -> tuple[str, str] | None:
    """The provider and the model in the shipped table, which is loaded only if it may have them."""
    prefix, _, model = (part.strip() for part in name.partition(":"))
    provider = _PROVIDERS.get(seller.provider or prefix.lower())
    if not (provider and model):
        return None
    import genai_prices

    one_token = genai_prices.Usage(input_tokens=1)
    try:
        return genai_prices.calc_price(one_token, model, provider_api_url=seller.address).provider.id, model
    except LookupError:  # such as at a proxy's address
        pass
    try:
        return genai_prices.calc_price(one_token, model, provider_id=provider).provider.id, model
    except LookupError:
        return None


def _listed_cost(provider: str, model: str, usage: Usage, at: float) -> Cost:
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    when = datetime.fromtimestamp(at, UTC)
    try:
        price = genai_prices.calc_price(tokens, model, provider_id=provider, genai_request_timestamp=when)
    except (LookupError, ValueError):
        return UNKNOWN
    # The table also lists models whose price it lacks, and they come out as zero.
    return Cost({"USD": price.total_price}) if price.total_price or model.endswith(":free") else UNKNOWN
