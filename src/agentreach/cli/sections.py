"""Reading reach.toml a section at a time, so that a broken one does not take the others with it."""

import os
from pathlib import Path
from typing import Any

from agentreach import config
from agentreach.core.errors import ConfigError
from agentreach.core.validation import validated
from agentreach.store.store import file_of

_TABLES_OF_PARTS = ("connectors", "credentials")
_FOR_THE_STORE = ("folder", "store", "app", "principals")


def config_file(path: Path | None) -> Path | None:
    named = path or os.environ.get("REACH_CONFIG")
    file = Path(named or config.FILE_NAME).absolute()
    return file if named or file.exists() else None


def read_sections(path: Path | None) -> tuple[dict[str, Any], dict[str, str]]:
    """The keys whose variables are all set, and what is wrong with the others."""
    file = config_file(path)
    problems: dict[str, str] = {}

    def expanded(table: dict[str, Any], *above: str) -> dict[str, Any]:
        kept = {}
        for key, value in table.items():
            try:
                has_parts = not above and key in _TABLES_OF_PARTS and isinstance(value, dict)
                kept[key] = expanded(value, key) if has_parts else config.expanded(value, [*above, key])
            except ConfigError as error:
                problems[".".join([*above, key])] = str(error)
        return kept

    sections = expanded(config.read_toml(file)) if file else {}
    if isinstance(sections.get("model"), str):
        sections["model"] = {"name": sections["model"]}
    return {"folder": file.parent if file else Path.cwd()} | config.with_environment(sections), problems


def store_settings(path: Path | None) -> dict[str, Any]:
    sections, problems = read_sections(path)
    for key in problems.keys() & _FOR_THE_STORE:
        raise ConfigError(problems[key])
    return {key: sections[key] for key in _FOR_THE_STORE if key in sections}


def missing_store(sections: dict[str, Any]) -> Path | None:
    """Where the store's file would be, if it is a file and is not there."""
    settings = validated(config.Settings, {key: sections[key] for key in _FOR_THE_STORE if key in sections})
    if not settings.store.startswith("sqlite:///"):
        return None
    file = file_of(settings.store, settings.folder)
    return None if file.exists() else file
