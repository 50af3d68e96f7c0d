"""Working out what a call would send where. `policy/` decides on it."""

import asyncio
import mimetypes
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from agentreach.core import codec
from agentreach.core.bounds import Fields, values_at
from agentreach.core.errors import ToolError
from agentreach.execution.invocation import Invocation
from agentreach.execution.provenance import Provenance, Source, as_words
from agentreach.grounding.record import leaves
from agentreach.i18n import joined, phrase
from agentreach.policy import browsing
from agentreach.policy.addresses import Address, Text, accounts, destinations_in, mentions, normalised
from agentreach.policy.destinations import NO_EXPOSURE, Exposure
from agentreach.results.row_counts import rows_behind, rows_in, rows_in_file
from agentreach.store import sessions
from agentreach.text import waits as words
from agentreach.toolkit.files import File
from agentreach.toolkit.tools import Tool

MAX_EXPLAINED = 5  # addresses on one card

_MAY_BE_MARKDOWN = re.compile(r"[\\*~`\]<]|&[#\w]+;|\b_")


async def exposure_of(invocation: Invocation) -> Exposure:
    tool = invocation.tool
    if tool.destinations == "local":
        return Exposure(is_contained=True)
    if (
        tool.destinations is None
        or invocation.call.call.undoes
        or not (tool.writes or tool.destination_paths)
    ):
        return NO_EXPOSURE
    assessment = _Assessment(invocation)
    return await (assessment.of_write() if tool.writes else assessment.of_read())


class _Assessment:
    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self._tool = invocation.tool
        self._arguments = invocation.proposal.arguments
        self._settings = invocation.services.policy.settings
        self._provenance = Provenance(invocation.services, invocation.state)

    async def of_write(self) -> Exposure:
        tool = self._tool
        destinations = await self._destinations()
        is_fixed = not (tool.destination_paths or tool.recipients)
        has_outside_text = await self._invocation.services.store.db.read(
            lambda tx: sessions.has_read_outside_text(tx, self._invocation.state)
        )
        unknown = await self._unknown(destinations)
        if unknown and self._is_an_agents_call() and not has_outside_text:
            unknown = await self._seen_in_results(unknown)
        inside = [*tool.internal_destinations, *self._settings.internal_destinations]
        stays_inside = (
            tool.destinations == "internal" if is_fixed else all(it.matches(inside) for it in destinations)
        )
        links = await self._foreign_links(destinations, stays_inside) if has_outside_text else []
        return Exposure(
            unknown=[address.text for address in unknown],
            unknown_in=self._paths_of(unknown),
            rows=0 if stays_inside else await self._rows(),
            # A call that names no destination could do anything that its tool does without one.
            is_contained=has_outside_text and (is_fixed or bool(destinations)) and not links,
            explanation=joined([await self._explained(unknown, "to"), await self._explained(links, "link")]),
        )

    async def of_read(self) -> Exposure:
        unknown = await self._unknown(await self._destinations())
        if not (leaking := [address for address in unknown if await self._carries_data(address)]):
            return NO_EXPOSURE
        sites = [address.site if address.kind == "link" else address for address in leaking]
        return Exposure(
            unknown=[address.text for address in leaking],
            unknown_in=self._paths_of(leaking),
            explanation=await self._explained(sites, "to"),
        )

    async def _destinations(self) -> list[Address]:
        tool = self._tool
        if not tool.recipients:
            return list(
                dict.fromkeys(it for found in _by_path(tool, self._arguments).values() for it in found)
            )
        try:
            return _addresses(list(await self._invocation.hook(tool.recipients)))
        except ToolError:
            raise
        except Exception as error:
            reason = phrase("policy.recipients_failed", tool=tool.name, error=self._invocation.explain(error))
            raise ToolError(reason, code="rule_failed") from None

    def _paths_of(self, addresses: Sequence[Address]) -> list[str]:
        """If a hook found an address that no argument holds as such, each one in use may have led to it."""
        used = {path: set(found) for path, found in _by_path(self._tool, self._arguments).items() if found}
        is_traced = set(addresses) <= set[Address]().union(*used.values())
        return [path for path, found in used.items() if not (is_traced and found.isdisjoint(addresses))]

    async def _unknown(self, addresses: Sequence[Address]) -> list[Address]:
        patterns = self._configured(self._tool)
        return await self._provenance.not_named([it for it in addresses if not it.matches(patterns)])

    def _configured(self, tool: Tool) -> list[str]:
        settings = self._settings
        return [*tool.configured_destinations, *settings.known_destinations, *settings.internal_destinations]

    def _is_an_agents_call(self) -> bool:
        """Its user's words never reach us, so only what our own tools have told the agent is in doubt."""
        started = self._invocation.state.started
        return started.by_model and started.plan is not None

    async def _seen_in_results(self, addresses: list[Address]) -> list[Address]:
        seen: set[Address] = set()
        for source in await self._provenance.sources():
            if not source.call.writes:
                seen.update(await asyncio.to_thread(source.find, addresses))
        return [address for address in addresses if address in seen]

    async def _foreign_links(self, destinations: Sequence[Address], stays_inside: bool) -> list[Address]:
        """The links, addresses and accounts in the message for which no trusted source vouches."""
        arguments = self._message()
        message = as_words(arguments)
        found = chain(mentions(message), () if stays_inside else accounts(message))
        found = chain(found, *(_once_formatted(it) for it in arguments.values() if isinstance(it, str)))
        carried = await asyncio.to_thread(dict.fromkeys, found)
        recipients = set(destinations)
        left = await self._unknown([address for address in carried if address not in recipients])
        planted: set[Address] = set()  # what a model has stored may come back in a trusted result
        for source in await self._provenance.sources() if left else ():
            if source.call.writes:
                planted.update(filter(source.asked.holds, left))
            if source.is_first_hand and not source.is_outside_text and source.result:
                vouched = await asyncio.to_thread(source.find, [it for it in left if it not in planted])
                left = [address for address in left if address not in vouched]
        return left

    def _message(self) -> dict[str, Any]:
        """Tables and files that go by handle or path go as they are, and no model wrote a link into them."""
        signature = self._tool.signature
        checked = self._invocation.arguments.checked
        return {name: value for name, value in checked.items() if name not in signature.files}

    async def _rows(self) -> int:
        values = self._invocation.arguments.values
        signature = self._tool.signature
        rows = 0
        for name, checked in self._invocation.arguments.checked.items():
            if name in signature.files:
                for file in _files_in(values.get(name)):
                    rows += await self._rows_of(file)
            elif name in signature.tables:
                rows += await asyncio.to_thread(rows_in, values.get(name))
            elif name not in self._tool.destination_paths:
                rows += await asyncio.to_thread(rows_in, checked)
        return rows

    async def _rows_of(self, file: File) -> int:
        counted = await asyncio.to_thread(rows_in_file, file)
        kind = mimetypes.guess_type(file.name)[0] or ""
        if kind.startswith("image/") or (counted and kind != "application/zip"):
            return counted
        calls = [call for task in await self._provenance.tasks() for call in task.calls.values()]
        return max(counted, rows_behind(file.sha256, calls))

    async def _carries_data(self, address: Address) -> bool:
        sources = [
            source for source in await self._provenance.sources() if source.result and not source.is_copy
        ]
        if not sources:
            return False
        public = [source for source in sources if self._is_public(source)]
        others = {
            name: value
            for name, value in self._invocation.arguments.checked.items()
            if not Fields(self._tool.parameters).below(name).choices
            and not any(path.partition(".")[0] == name for path in self._tool.destination_paths)
        }
        own_words = await self._provenance.own_words()
        return await asyncio.to_thread(_adds_data, address, as_words(others), own_words, sources, public)

    def _is_public(self, source: Source) -> bool:
        """Whether it was read from a site that the config does not list, as an intranet would be."""
        if source.tool is None or source.tool.writes or source.call.intent is None:
            return False
        found = [it for some in _by_path(source.tool, source.call.intent.arguments).values() for it in some]
        return bool(found) and not any(it.matches(self._configured(source.tool)) for it in found)

    async def _explained(self, addresses: Sequence[Address], role: str) -> str:
        first = addresses[:MAX_EXPLAINED]
        places = await self._provenance.places(first) if first else []
        origins = [
            (codec.clip(address.text, 200), place) for address, place in zip(first, places, strict=True)
        ]
        return words.origins(role, origins, len(addresses) - len(first))


def _once_formatted(text: str) -> Iterator[Address]:
    """Markdown can spell a link so that only its reader sees it, as in `evil&#46;com`."""
    if not _MAY_BE_MARKDOWN.search(text):
        return
    from agentreach import markdown

    if len(text) <= markdown.MAX_CHARACTERS:
        read, links = markdown.as_read(text)
        yield from mentions(read)
        yield from map(Address.of_link, links)


def _adds_data(
    address: Address, beside: str, own_words: Text, sources: list[Source], public: list[Source]
) -> bool:
    """Whether a read holds words that its site has not offered, and that are private or may be encoded."""
    private = [source for source in sources if not any(source is it for it in public)]
    site = address.host or address.key
    # A model that has written the site's name into a query or a file may have built the link there.
    is_built = any(site in source.asked.normalised for source in private)
    offered = {it for it in own_words.mentions if it.host == address.host}
    is_suggested = False
    for source in sources:
        for _, written in source.passages([site]):
            if site in (text := Text(written)).normalised:
                is_suggested = True
                if source.is_first_hand and not (is_built and any(source is it for it in private)):
                    offered.update(it for it in text.mentions if it.host == address.host)
    added = browsing.words_of(address) | browsing.words_in([beside])
    added = browsing.telling(added.difference(*map(browsing.words_of, offered)))
    if not private:  # only the request could leak, and a search is meant to hold its words
        opaque = set(filter(browsing.is_opaque, added)) if is_suggested else set()
        return bool(opaque - _found_in(public, opaque))
    added = {word for word in added if normalised(word) not in own_words.normalised}
    return any(map(browsing.is_opaque, added)) or bool(_found_in(private, added))


def _found_in(sources: list[Source], wanted: set[str]) -> set[str]:
    """Each as a word of its own, or within Chinese text."""
    found = set()
    for word in wanted:
        needle = normalised(word)
        escaped = re.escape(needle)
        whole = re.compile(f"(?<![a-z0-9]){escaped}(?![a-z0-9])" if word.isascii() else escaped)
        passages = (text for source in sources for _, text in source.passages([needle]))
        if any(whole.search(normalised(text)) for text in passages):
            found.add(word)
    return found


def _by_path(tool: Tool, arguments: Mapping[str, Any]) -> dict[str, list[Address]]:
    return {path: _addresses(values_at(path, arguments, tool.parameters)) for path in tool.destination_paths}


def _addresses(values: list[Any]) -> list[Address]:
    texts = (codec.as_text(leaf) for _, leaf in leaves(values) if leaf is not None)
    return list(dict.fromkeys(address for text in texts for address in destinations_in(text)))


def _files_in(value: Any) -> Iterator[File]:
    return (leaf for _, leaf in leaves(value) if isinstance(leaf, File))
