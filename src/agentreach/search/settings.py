"""When tools are routed, and how text is turned into vectors."""

from pathlib import Path
from typing import Self

from platformdirs import user_cache_path
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, SecretStr, model_validator

from agentreach import extras
from agentreach.i18n import phrase

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class RoutingSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    max_listed_tools: int | None = Field(default=None, ge=0)
    """With more tools, routing selects some. The default is 40, or up to 100 in a tenth of the window."""
    keywords_only: bool = False
    """Rank by keywords alone, with no embedding model."""
    model: str | None = None
    """An embedding model to use instead of ours: a name on Hugging Face or at `base_url`, or a folder."""
    multilingual_model: str | None = None
    """The embedding model to use instead of `model` when requests or tools are not in English."""
    base_url: HttpUrl | None = None
    """An OpenAI-compatible embeddings endpoint to use instead of a local model."""
    api_key: SecretStr | None = None
    """The key for `base_url`."""
    cache: Path = Field(default_factory=lambda: user_cache_path("agentreach") / "routing")
    """The folder for vectors and converted models. By default it is in the user's cache folder."""
    wait_seconds: float = Field(default=60, gt=0)
    """How long a search waits for a model's first download."""

    @model_validator(mode="after")
    def _endpoint_is_complete(self) -> Self:
        if self.base_url and not self.model:
            raise ValueError('base_url needs a model, such as "text-embedding-3-small".')
        if self.api_key and not self.base_url:
            raise ValueError('api_key needs a base_url, such as "https://api.openai.com/v1".')
        return self

    def require_extra(self, what: str) -> None:
        """Keywords alone find fewer of the right tools, so they are used only where the settings say so."""
        if self.keywords_only or self.base_url:
            extras.require("search", what)
        else:
            extras.require("embeddings", what, phrase("extra.search_is_enough"))

    def model_for(self, *, english: bool) -> str:
        if english:
            return self.model or ENGLISH_MODEL
        return self.multilingual_model or self.model or MULTILINGUAL_MODEL
