"""Running action sequences, and saving a finished task as one."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import Conflict, NotFound, ReachError, did_you_mean
from agentreach.core.events import Call
from agentreach.core.inputs import to_unaltered_json
from agentreach.core.principal import Principal
from agentreach.core.sequences import Step, parse_steps
from agentreach.core.state import TaskState
from agentreach.dispatch.intake import Accepted, Intake, TaskOptions
from agentreach.execution.attempt import CALLBACK_TOOL
from agentreach.execution.stages.resolve import parse_arguments
from agentreach.i18n import phrase
from agentreach.policy.copied import copied_figures
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import TaskTool
from agentreach.results import references
from agentreach.results.query_names import with_handles
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.store import Store

_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")


class SavedSequence(Struct, frozen=True):
    """`{{name}}` in a step stands for a parameter. `parameters` holds their defaults."""

    name: str
    steps: list[Step]
    parameters: dict[str, Any]
    request: str
    saved_at: float
    copied: dict[str, tuple[str, ...]] = {}  # by a step's number: its figures that came from earlier results


class Sequences:
    """Each principal has its own."""

    def __init__(self, store: Store, registry: Registry, intake: Intake, app: str) -> None:
        self._store = store
        self._registry = registry
        self._intake = intake
        self._documents = Documents(app, Kind.SEQUENCE, SavedSequence)

    async def start(
        self,
        sequence: Any,
        parameters: Mapping[str, Any],
        principal: Principal,
        options: TaskOptions,
        author: Principal | None = None,
    ) -> Accepted:
        """`sequence` is a list of steps, or the name of one that `author` or else the principal has saved."""
        await self._registry.refresh()
        copied: dict[str, tuple[str, ...]] = {}
        if isinstance(sequence, str):
            if options.get("session"):
                raise ReachError(phrase("sequence.no_session"))
            saved = await self.get(sequence, author or principal)
            copied = saved.copied
            steps = _filled(saved, to_unaltered_json(parameters, self._intake.scrubber))
            request = f"Sequence {saved.name}"
        elif parameters:
            raise ReachError(phrase("sequence.no_parameters"))
        else:
            steps = parse_steps(to_unaltered_json(sequence, self._intake.scrubber))
            request = codec.clip(" → ".join(step.tool_name for step in steps), 500)
        plan = [
            Call(
                f"c{number}",
                self._intake.tool_name(step.tool_name, principal),
                "",
                step.parameters,
                chained=True,
                copied=copied.get(str(number), ()),
            )
            for number, step in enumerate(steps, 1)
        ]
        started = self._intake.started(request, principal, options, plan)
        return await self._intake.accept(started, options, queued=True)

    async def steps(self, name: str, parameters: Mapping[str, Any], author: Principal) -> list[Step]:
        """As a run with these parameters would have them."""
        return _filled(await self.get(name, author), to_unaltered_json(parameters, self._intake.scrubber))

    async def save(
        self, state: TaskState, name: str, parameters: Mapping[str, Any], principal: Principal
    ) -> SavedSequence:
        """`parameters` gives each a name and the value that it had in the task."""
        if state.status != "success":
            raise Conflict(phrase("sequence.not_succeeded", id=state.id, status=state.status))
        if not 0 < len(name) <= 128:
            raise ReachError(phrase("sequence.name_length"))
        steps = self._steps_of(state)
        values = to_unaltered_json(parameters, self._intake.scrubber)
        written = codec.to_text(steps)
        for parameter, value in values.items():
            if f'"{value}"' in written:  # an id such as "100", which a command line cannot tell from a number
                values[parameter] = value = str(value)
            steps = _with_placeholder(steps, parameter, value)
        copied = {}
        made = [call for call in self._calls_of(state) if call.tool != CALLBACK_TOOL]
        for number, (call, step) in enumerate(zip(made, steps, strict=True), 1):
            is_models_write = call.turn.reply and call.risk != "L0"
            if is_models_write and (figures := copied_figures(state, call, step.parameters)):
                copied[str(number)] = figures
        saved = SavedSequence(name, steps, values, state.started.request, self._store.clock(), copied)

        def put(tx: Transaction) -> None:
            if self._documents.get(tx, name, principal.id):
                raise Conflict(phrase("sequence.exists", name=name))
            self._documents.put(tx, name, saved, principal.id)

        await self._store.db.write(put)
        return saved

    async def get(self, name: str, principal: Principal) -> SavedSequence:
        if saved := await self._store.db.read(lambda tx: self._documents.get(tx, name, principal.id)):
            return saved
        names = [saved.name for saved in await self.all(principal)]
        raise NotFound(phrase("sequence.not_found", name=name[:128], hint=did_you_mean(name, names)))

    async def all(self, principal: Principal) -> list[SavedSequence]:
        return await self._store.db.read(lambda tx: self._documents.of(tx, principal.id))

    async def delete(self, name: str, principal: Principal) -> None:
        await self.get(name, principal)
        await self._store.db.write(lambda tx: self._documents.delete(tx, name, principal.id))

    def _calls_of(self, state: TaskState) -> list[CallState]:
        return [call for turn in state.turns for call in turn.calls if self._is_step(state, call)]

    def _steps_of(self, state: TaskState) -> list[Step]:
        if any(call.rehearsed for call in state.calls.values()):
            raise Conflict(phrase("sequence.was_dry_run", id=state.id))
        if any(call.call.part and not call.succeeded for call in state.calls.values()):
            raise Conflict(phrase("sequence.part_of_batch", id=state.id))
        if not (calls := self._calls_of(state)):
            raise ReachError(phrase("sequence.no_calls", id=state.id))
        renamed: dict[str, str] = {}  # failed and skipped calls leave no gaps in a sequence's handles
        steps = []
        for number, call in enumerate(calls, 1):
            arguments = _mapped(parse_arguments(call.arguments), lambda text: _renumbered(text, renamed))
            if call.tool == "query_result" and isinstance(arguments.get("sql"), str):
                arguments["sql"] = with_handles(arguments["sql"], renamed)
            if call.tool != CALLBACK_TOOL:  # its job adds it again, and it takes a handle again
                steps.append(Step(tool_name=call.call.tool, parameters=arguments))
            renamed[references.PREVIOUS] = renamed[call.handle or ""] = f"$r{number}"
        return steps

    def _is_step(self, state: TaskState, call: CallState) -> bool:
        tool = self._registry.get(call.tool, state)
        only_for_the_model = isinstance(tool, TaskTool) and not tool.gives_handle
        return call.succeeded and not (only_for_the_model or call.call.part or call.call.undoes)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    return [_mapped(item, change) for item in value] if isinstance(value, list) else change(value)


def _each_mapped(steps: list[Step], change: Callable[[Any], Any]) -> list[Step]:
    return [Step(tool_name=step.tool_name, parameters=_mapped(step.parameters, change)) for step in steps]


def _renumbered(value: Any, renamed: Mapping[str, str]) -> Any:
    reference = references.parse(value) if isinstance(value, str) else None
    if reference and reference.handle not in renamed:
        raise ReachError(phrase("sequence.outside_handle", handle=reference.handle))
    return renamed[reference.handle] + reference.path if reference else value


def _with_placeholder(steps: list[Step], name: str, value: Any) -> list[Step]:
    if not re.fullmatch(r"\w+", name) or isinstance(value, dict | list) or value in ("", None):
        raise ReachError(phrase("sequence.bad_parameter", name=name))
    placeholder = "{{" + name + "}}"
    inside = re.compile(rf"(?<![A-Za-z0-9_.{{]){re.escape(str(value))}(?![A-Za-z0-9_}}]|\.\d)")

    def change(found: Any) -> Any:
        if isinstance(found, str) and not references.parse(found):
            return inside.sub(placeholder, found)
        return placeholder if found == value and type(found) is type(value) else found

    changed = _each_mapped(steps, change)
    if changed == steps:
        raise ReachError(phrase("sequence.value_not_found", name=name, value=codec.to_text(value)))
    return changed


def _filled(saved: SavedSequence, given: Mapping[str, Any]) -> list[Step]:
    if unknown := given.keys() - saved.parameters.keys():
        name = min(unknown)
        raise ReachError(
            phrase(
                "sequence.unknown_parameter",
                sequence=saved.name,
                name=name,
                hint=did_you_mean(name, saved.parameters),
            )
        )
    values = {**saved.parameters, **given}

    def inside_text(match: re.Match[str]) -> str:
        text = str(values.get(match[1], match[0]))
        # The text around it may be SQL or a URL, where these would end the value and start something else.
        if match[1] in given and not _stays_text(text, saved.parameters[match[1]]):
            raise ReachError(phrase("sequence.inside_text", name=match[1]))
        return text

    def change(found: Any) -> Any:
        if not isinstance(found, str):
            return found
        if (whole := _PLACEHOLDER.fullmatch(found)) and whole[1] in values:
            return _mapped(values[whole[1]], references.escape)  # a parameter is data, never a reference
        return _PLACEHOLDER.sub(inside_text, found)

    return _each_mapped(saved.steps, change)


def _stays_text(text: str, default: Any) -> bool:
    if re.fullmatch(r"-?[\d.]+", str(default)):
        return re.fullmatch(r"-?\d+(\.\d+)?", text) is not None
    return re.fullmatch(r"[\w .:@+-]*", text) is not None and "--" not in text and ".." not in text
