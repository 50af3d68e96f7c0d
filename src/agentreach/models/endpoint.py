"""Where a named model lives: its address, key and profile, from the settings and the environment."""

import os
from dataclasses import dataclass, field

from yarl import URL

from agentreach.core.errors import ConfigError, did_you_mean
from agentreach.models.profiles import COMPATIBLE, PROFILES, Profile, profile_at
from agentreach.models.settings import ModelSettings


@dataclass(frozen=True, slots=True)
class Endpoint:
    model: str  # as the provider names it
    api: str
    profile: Profile
    url: URL = field(repr=False)
    key: str = field(repr=False)
    key_source: str  # what to correct if the key is refused


def find_endpoint(settings: ModelSettings, named: Profile, model: str) -> Endpoint:
    """`named` is the profile of the name's prefix. The address or the settings may show another."""
    url = _base_url(settings, named)
    hosted = profile_at(url.host or "", url.port)
    profile = _profile(settings, named, hosted)
    api = settings.api if settings.api and settings.api != "text" else profile.api
    if url.path == "/":
        url = url.with_path(profile.base_path, keep_query=True)
    # The host's own variable comes first, so one provider's key does not go to another by accident.
    variables = (*(hosted.key_variables if hosted else ()), *named.key_variables)
    key, source = _key(settings, variables)
    if not key and hosted and url.port == 443:
        raise ConfigError(f'The model "{settings.name}" needs a key. Set {variables[0]}, or model.api_key.')
    if key and url.user:
        raise ConfigError(f"The model has both a user in its base URL and a key in {source}. Remove one.")
    return Endpoint(model, api, profile, url, key, source)


def _base_url(settings: ModelSettings, named: Profile) -> URL:
    text = (settings.base_url or os.environ.get(named.url_variable, "")).strip() or named.base_url
    if not text:
        raise ConfigError(
            f'The model "{settings.name}" needs an address. Set {named.url_variable}, or model.base_url.'
        )
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        source = "model.base_url" if settings.base_url else named.url_variable
        raise ConfigError(f"{source} is not a web address. Write it like https://llm.example.com/v1.")
    # People often paste the address of the operation, which we add ourselves.
    path = url.path.rstrip("/")
    for operation in ("/chat/completions", "/responses", "/messages"):
        path = path.removesuffix(operation)
    return url.with_path(path, keep_query=True)


def _profile(settings: ModelSettings, named: Profile, hosted: Profile | None) -> Profile:
    if settings.profile:
        known = {**PROFILES, COMPATIBLE.name: COMPATIBLE}
        if settings.profile not in known:
            hint = did_you_mean(settings.profile, known, len(known))
            raise ConfigError(f'There is no model profile "{settings.profile}". {hint}')
        return known[settings.profile]
    if named.name != "openai":
        return named
    # At Anthropic's address, "openai:" means its Chat Completions service.
    return hosted if hosted and hosted.api != "messages" else COMPATIBLE


def _key(settings: ModelSettings, variables: tuple[str, ...]) -> tuple[str, str]:
    given = {"model.api_key": settings.api_key.get_secret_value()} if settings.api_key is not None else {}
    for source, value in (given or {name: os.environ.get(name, "") for name in variables}).items():
        if key := value.strip():
            if not (key.isascii() and key.isprintable()):
                raise ConfigError(f"{source} holds a character that no key has. Copy the key again.")
            return key, source
    return "", variables[0]
