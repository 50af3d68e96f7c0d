"""Finds the class behind a connector's `type`, importing only that one."""

from difflib import get_close_matches
from importlib.metadata import EntryPoint, entry_points

from agentreach import ConfigError, Connector
from agentreach.extras import MissingExtra

GROUP = "agentreach.connectors"

_BUILT_IN = {
    "a2a": "agentreach.connectors.a2a:A2aConnector",
    "browser": "agentreach.connectors.browser:BrowserConnector",
    "chat": "agentreach.connectors.chat:ChatConnector",
    "email": "agentreach.connectors.email:EmailConnector",
    "export": "agentreach.connectors.export:ExportConnector",
    "files": "agentreach.connectors.files:FilesConnector",
    "http": "agentreach.connectors.http:HttpConnector",
    "knowledge": "agentreach.connectors.knowledge:KnowledgeConnector",
    "mcp": "agentreach.connectors.mcp:McpConnector",
    "openapi": "agentreach.connectors.openapi:OpenApiConnector",
    "shell": "agentreach.connectors.shell:ShellConnector",
    "sql": "agentreach.connectors.sql:SqlConnector",
    "web": "agentreach.connectors.web:WebConnector",
}


def connector_class(type_name: str) -> type[Connector]:
    """A built-in connector, or else one that an installed package offers."""
    entry = _entry_point(type_name)
    try:
        found = entry.load()
    except MissingExtra:
        raise
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f'Connector type "{type_name}" cannot be loaded from {entry.value}: {error}. '
            "Install what it lacks, or reinstall its package."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Connector)):
        raise ConfigError(f'Connector type "{type_name}": {entry.value} must be a subclass of Connector.')
    return found


def _entry_point(type_name: str) -> EntryPoint:
    if type_name in _BUILT_IN:
        return EntryPoint(type_name, _BUILT_IN[type_name], GROUP)
    installed = entry_points(group=GROUP)
    if type_name in installed.names:
        return installed[type_name]
    known = sorted({*_BUILT_IN, *installed.names})
    nearest = "".join(f' Did you mean "{name}"?' for name in get_close_matches(type_name.lower(), known, 1))
    raise ConfigError(f'No connector type "{type_name}".{nearest} The types are: {", ".join(known)}.')
