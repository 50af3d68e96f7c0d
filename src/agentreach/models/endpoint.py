"""Where a named model lives: its address, key and profile, from the settings and the environment."""

import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from yarl import URL

from agentreach.core.errors import ConfigError, did_you_mean
from agentreach.models.profiles import COMPATIBLE, PROFILES, Profile, for_model, profile_at
from agentreach.models.settings import ModelSettings

if TYPE_CHECKING:
    from agentreach.credentials.vault import Vault

_PLACES = {"region": "[a-z0-9-]+", "project": "[a-z0-9][a-z0-9.:-]*"}


@dataclass(frozen=True, slots=True)
class Endpoint:
    model: str  # as the provider names it
    api: str
    profile: Profile
    url: URL = field(repr=False)
    key: str = field(repr=False)
    key_source: str  # what to correct if the key is refused
    key_header: str = "Authorization"
    vault: "Vault | None" = None  # if the settings name a credential


def find_endpoint(
    settings: ModelSettings, named: Profile, model: str, vault: "Vault | None" = None
) -> Endpoint:
    """`named` is the profile of the name's prefix. The address or the settings may show another."""
    url = _base_url(settings, named)
    hosted = profile_at(url.host or "", url.port)
    profile = for_model(_profile(settings, named, hosted), model)
    api = settings.api if settings.api and settings.api != "text" else profile.api
    path = profile.base_path if url.path == "/" else url.path
    url = url.with_path(path + _placed(profile.path, settings, profile), keep_query=True)
    model = model if "/" in model else profile.publisher + model
    if settings.credential:
        _check_credential(settings, vault)
        key = ""
        source = f"credentials.{settings.credential}"
    else:
        # The host's own variable comes first, so one provider's key does not go to another by accident.
        variables = (*(hosted.key_variables if hosted else ()), *named.key_variables, *named.token_variables)
        key, source = _key(settings, variables)
    is_token = settings.credential or source in profile.token_variables
    header = profile.token_header if is_token else profile.key_header
    is_in_headers = {name.lower() for name in settings.headers} & {header.lower(), "authorization"}
    is_public = (hosted or named.region_variables) and url.port == 443
    if is_public and not (key or settings.credential or is_in_headers):
        raise ConfigError(
            f'The model "{settings.name}" needs a key. Set {source}, model.api_key or model.credential.'
        )
    if (key or settings.credential) and url.user:
        raise ConfigError(f"The model has both a user in its base URL and a key in {source}. Remove one.")
    return Endpoint(model, api, profile, url, key, source, header, vault)


def _check_credential(settings: ModelSettings, vault: "Vault | None") -> None:
    if vault is None or settings.credential not in vault.names:
        # The name is not repeated: someone may have put the secret itself there.
        known = f" There are: {', '.join(vault.names)}." if vault and vault.names else ""
        raise ConfigError(f"model.credential must be the name of a [credentials.NAME] table.{known}")


def _placed(template: str, settings: ModelSettings, profile: Profile) -> str:
    """The template with the region and the project filled in."""
    variables = {"region": profile.region_variables, "project": profile.project_variables}

    def value_of(match: re.Match[str]) -> str:
        name = match[1]
        given = (getattr(settings, name), *map(os.environ.get, variables[name]))
        value = next(filter(None, given), "").strip()
        if not re.fullmatch(_PLACES[name], value):
            raise ConfigError(
                f'The model "{settings.name}" needs the id of its {name}. '
                f"Set {variables[name][0]}, or model.{name}."
            )
        return value

    return re.sub(r"\{(\w+)\}", value_of, template)


def _base_url(settings: ModelSettings, named: Profile) -> URL:
    text = (settings.base_url or os.environ.get(named.url_variable, "")).strip()
    if not text:
        region = _placed("{region}", settings, named) if named.region_variables else ""
        text = named.region_urls.get(region) or named.base_url.format(region=region)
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
