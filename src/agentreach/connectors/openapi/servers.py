"""Where a document says that its API is."""

from contextlib import suppress

from yarl import URL

from agentreach import ConfigError
from agentreach.connectors.openapi.document import Document, as_dict, as_list, as_text
from agentreach.connectors.openapi.operations import VARIABLE, Operation
from agentreach.net.hosts import Hosts


def address_of(text: str) -> URL | None:
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.user is None and not set("{}*") & set(text):
            Hosts([str(url.origin())])
            return url
    return None


def server_of(operation: Operation, document: Document, source: URL | None) -> URL:
    """`source` is where the document was fetched, which a relative address counts from."""
    named = _swagger_server(document) if document.is_swagger else _first_server(operation, document)
    with suppress(ValueError):
        named = str(source.join(URL(named))) if source and "{" not in named else named
    if url := address_of(f"https:{named}" if named.startswith("//") else named):
        return url
    raise ConfigError(f'The document gives no whole address for the API, only "{named[:200]}". Set base_url.')


def _swagger_server(document: Document) -> str:
    host = as_text(document.root.get("host"))
    schemes = as_list(document.root.get("schemes"))
    scheme = "https:" if "https" in schemes else "http:" if "http" in schemes else ""
    return (f"{scheme}//{host}/" if host else "/") + as_text(document.root.get("basePath")).lstrip("/")


def _first_server(operation: Operation, document: Document) -> str:
    servers = as_list(operation.given.get("servers")) or as_list(document.root.get("servers"))
    server = as_dict(servers[0] if servers else None)
    defaults = {name: as_dict(it).get("default") for name, it in as_dict(server.get("variables")).items()}
    return VARIABLE.sub(
        lambda it: as_text(defaults[it[1]]) if it[1] in defaults else it[0], as_text(server.get("url")) or "/"
    )
