"""`requires` and `fallback`: checking them, and drawing them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from msgspec import Struct

from agentreach.core.errors import ConfigError, did_you_mean
from agentreach.i18n import phrase
from agentreach.toolkit.tools import Tool


class Link(Struct, frozen=True):
    tool: str
    kind: Literal["requires", "fallback"]
    target: str


class ToolMap(Struct, frozen=True):
    links: list[Link]
    unlinked: list[str]
    text: str
    mermaid: str


def links_of(tools: Iterable[Tool]) -> Iterator[Link]:
    for tool in tools:
        for name in tool.requires:
            yield Link(tool.name, "requires", name)
        if tool.fallback:
            yield Link(tool.name, "fallback", tool.fallback)


def check_links(new: Iterable[Tool], known: Mapping[str, Mapping[str, Tool]], is_whole: bool = True) -> None:
    """`known` has the versions of each name, the new ones too. Any mix of versions may serve one task.

    Unless it `is_whole`, a link may name a tool that a connector has yet to offer.
    """
    for tool in new:
        for link in links_of([tool]):
            if is_whole and link.target not in known:
                hint = did_you_mean(link.target, known)
                raise ConfigError(
                    phrase(
                        "registry.link_unknown", tool=tool.name, link=link.kind, target=link.target, hint=hint
                    )
                )
        fallbacks = known.get(tool.fallback, {}).values() if tool.fallback else ()
        if not tool.writes and any(it.writes for it in fallbacks):
            raise ConfigError(phrase("contract.fallback_writes", tool=tool.name))
    graphs: dict[str, TopologicalSorter[str]] = defaultdict(TopologicalSorter)
    for link in links_of(tool for versions in known.values() for tool in versions.values()):
        graphs[link.kind].add(link.tool, link.target)
    for kind, graph in graphs.items():
        try:
            graph.prepare()
        except CycleError as error:
            circle = " → ".join(error.args[1])
            raise ConfigError(phrase("registry.link_circle", link=kind, circle=circle)) from None


def draw(tools: Sequence[Tool]) -> ToolMap:
    links = list(links_of(tools))
    linked = dict.fromkeys(name for link in links for name in (link.target, link.tool))
    off = {tool.name for tool in tools if not tool.enabled}
    labels = {name: f"{name} (disabled)" if name in off else name for name in linked}
    unlinked = [tool.name for tool in tools if tool.name not in linked]
    return ToolMap(links, unlinked, "\n".join(_lines(links, labels)), "\n".join(_mermaid(links, labels)))


def _lines(links: Sequence[Link], labels: Mapping[str, str]) -> Iterator[str]:
    """In an order in which the tools can be called."""
    order: TopologicalSorter[str] = TopologicalSorter()
    by_tool = defaultdict(list)
    for link in links:
        by_tool[link.tool].append(link)
        order.add(link.tool, *([link.target] if link.kind == "requires" else []))
    for name in order.static_order():
        yield labels[name]
        for link in by_tool[name]:
            ends = "└─" if link is by_tool[name][-1] else "├─"
            yield f"{ends} {'requires' if link.kind == 'requires' else 'falls back to'} {labels[link.target]}"


def _mermaid(links: Sequence[Link], labels: Mapping[str, str]) -> Iterator[str]:
    ids = {name: f"t{number}" for number, name in enumerate(labels, 1)}
    yield "flowchart LR"
    for name, label in labels.items():
        text = re.sub(r"[^\w .()-]", lambda match: f"#{ord(match[0])};", label)
        yield f'    {ids[name]}["{text}"]'
    for link in links:
        if link.kind == "requires":
            yield f"    {ids[link.target]} --> {ids[link.tool]}"
        else:
            yield f"    {ids[link.tool]} -. fallback .-> {ids[link.target]}"
