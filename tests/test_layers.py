"""What import-linter cannot see: attributes, and packages that its contracts have not heard of."""

import ast
import pkgutil
import re
import tomllib
from pathlib import Path

import pytest

import agentreach

SOURCE = Path(agentreach.__file__).parent
OPEN_TO_INTERFACES = {
    "chat_text",
    "markdown",
    "reach",
    "api",
    "text",
    "i18n",
    "core",
    "toolkit",
    "net",
    "config",
    "extras",
}
INTERFACES = {"chat", "cli", "server", "demo", "integrations"}


@pytest.mark.parametrize("package", ["chat", "cli", "server"])
def test_no_interface_reaches_into_the_runtime(package):
    found = [
        f"{file.relative_to(SOURCE)}:{node.lineno}"
        for file in (SOURCE / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in ("runtime", "_runtime")
    ]
    assert not found, "Call a function of api/ instead."


def test_no_template_reaches_into_the_runtime():
    templates = list(SOURCE.rglob("*.html"))
    assert templates
    assert [file.name for file in templates if "reach.runtime" in file.read_text("utf-8")] == []


def test_the_cli_imports_the_server_only_to_start_it():
    source = "".join(file.read_text("utf-8") for file in (SOURCE / "cli").glob("*.py"))
    imported = {
        it.replace(" import ", ".") for it in re.findall(r"agentreach\.server(?: import \w+|[\w.]*)", source)
    }
    assert imported == {
        f"agentreach.server.{name}" for name in ("process", "worker", "mcp.caller", "mcp.stdio")
    }


def test_every_other_package_is_closed_to_the_interfaces_with_no_exception():
    linter = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["tool"][
        "importlinter"
    ]
    [contract] = [it for it in linter["contracts"] if it["name"] == "Interfaces call the application layer"]
    closed = {module.name for module in pkgutil.iter_modules([SOURCE])} - OPEN_TO_INTERFACES - INTERFACES
    assert set(contract["forbidden_modules"]) == {f"agentreach.{name}" for name in closed}
    assert not linter.get("exclude_type_checking_imports")
    assert not any("ignore_imports" in it for it in linter["contracts"])
