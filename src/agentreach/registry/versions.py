"""The versions of one name, with what was decided about them. There is no I/O here.

A rewording's `Tool` keeps the `version` that it rewords, so grants, approvals and limits cover both.
"""

import dataclasses
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from agentreach.core.clock import JUMP_SECONDS
from agentreach.core.codec import digest
from agentreach.core.errors import NotFound, did_you_mean
from agentreach.core.state import TaskState
from agentreach.i18n import phrase
from agentreach.registry.records import Rollout, ToolRecord
from agentreach.toolkit.tools import Tool


class ToolVersions:
    def __init__(self, record: ToolRecord, originals: Mapping[str, Tool], *, in_code: bool) -> None:
        self.name = record.name
        self.record = record
        self.originals = originals
        self.in_code = in_code
        self.versions = {version: self._edited(tool) for version, tool in originals.items()}
        self.rewordings = {it.version: it for it in record.rewordings if it.version not in originals}
        self.versions |= {
            version: dataclasses.replace(self.versions[it.of], description=it.description)
            for version, it in self.rewordings.items()
            if it.of in originals and originals[it.of].description == it.replaces
        }
        self.rollout = self._possible(record.rollouts[-1] if record.rollouts else Rollout(""))
        self.stable = self.versions[self.rollout.stable]

    @property
    def revision(self) -> str:
        """Differs after any change, so that one can be made only to what its author saw."""
        return digest([self.record, [it.description for it in self.originals.values()]])[:8]

    @property
    def rollback_to(self) -> str | None:
        """The version that would take every task after a rollback."""
        rollout = self.rollout
        return rollout.stable if rollout.candidate else next(reversed(rollout.earlier), None)

    def for_task(self, state: TaskState, now: float) -> Tool:
        """The same for the whole life of a task, in any process."""
        if len(self.versions) == 1:
            return self.stable
        # A call may have been written in the instant before a rollout reached its process.
        first = next((call.call.contract for call in state.calls.values() if call.call.tool == self.name), "")
        dealt = self._dealt_to(state, now)
        return next((it for it in (dealt, *self.versions.values()) if it.contract_hash == first), dealt)

    def _dealt_to(self, state: TaskState, now: float) -> Tool:
        # One that seems to lie ahead was made before the clock was set back.
        begun = (
            it
            for it in reversed(self.record.rollouts)
            if not state.started.at < it.since < now + JUMP_SECONDS
        )
        rollout = next(begun, self.rollout)
        version = rollout.stable
        if rollout.candidate:
            # A task keeps its place in the order, so a wider release only adds tasks.
            place = int(digest([state.id, self.name, rollout.candidate])[:8], 16) / 16**8 * 100
            version = rollout.candidate if place < rollout.percent else version
        return self.versions.get(self._in_force(version), self.stable)

    def version(self, version: str | None) -> Tool:
        """As it is in force. The default is the stable version."""
        version = version or self.rollout.stable
        if version not in self.versions:
            known = did_you_mean(version, self.versions)
            raise NotFound(phrase("registry.no_version", tool=self.name, version=version[:60], hint=known))
        return self.versions[version]

    def original(self, version: str | None) -> Tool:
        """As code or its definition gives it."""
        return self.originals[self.version(version).version]

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Where code has overtaken a stored decision: what happened, and the fix."""
        name = self.name
        record = self.record
        if self.in_code and record.declared:
            yield phrase("lint.shadowed"), phrase("lint.shadowed.fix")
        stable = record.rollouts[-1].stable if record.rollouts else self.rollout.stable
        chosen = self.rewordings.get(stable)
        is_overtaken = chosen is not None and chosen.description != self.stable.description
        for version, edit in record.edits.items():
            if version in self.originals:
                is_overtaken |= self.originals[version].description not in (edit.replaces, edit.description)
            else:
                is_overtaken |= len(self.originals) == 1 and self.stable.description != edit.description
        if is_overtaken:
            yield phrase("lint.stale_edit"), phrase("lint.stale_edit.fix", tool=name)
        if self._in_force(stable) not in self.versions and len(self.originals) > 1:
            yield (
                phrase("lint.stable_gone", stable=stable, serving=self.stable.version),
                phrase("lint.stable_gone.fix", tool=name),
            )

    def _edited(self, tool: Tool) -> Tool:
        edit = self.record.edits.get(tool.version)
        if edit and edit.replaces == tool.description:
            tool = dataclasses.replace(tool, description=edit.description)
        return dataclasses.replace(tool, enabled=False) if self.record.disabled else tool

    def _possible(self, rollout: Rollout) -> Rollout:
        """Without the versions that have left the code."""
        stable = self._in_force(rollout.stable)
        if stable not in self.versions:
            stable = next(iter(self.versions))
        if rollout.candidate not in self.versions or rollout.candidate == stable:
            rollout = replace(rollout, candidate=None, percent=0)
        earlier = tuple(version for version in rollout.earlier if version in self.versions)
        while earlier[-1:] == (stable,):
            earlier = earlier[:-1]
        return replace(rollout, stable=stable, earlier=earlier)

    def _in_force(self, version: str) -> str:
        """A rewording that code has overtaken gives way to the version that it rewords."""
        rewording = self.rewordings.get(version)
        return rewording.of if rewording and version not in self.versions else version
