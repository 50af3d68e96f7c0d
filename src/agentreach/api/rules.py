"""The app's own rules: reading them, trying a call against them, and those that an admin makes."""

import secrets
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from agentreach.api import catalogue, tools
from agentreach.api.app import App, Who
from agentreach.core import codec
from agentreach.core.errors import ConfigError, Conflict, NotFound, ReachError, did_you_mean
from agentreach.core.inputs import to_storable_json
from agentreach.core.principal import ADMIN, APPROVER, AUDITOR, OPERATOR, Origin, Principal
from agentreach.i18n import Language, phrase
from agentreach.i18n.language import ENGLISH
from agentreach.policy import wording
from agentreach.policy.access import require_role
from agentreach.policy.proposal import Verdict
from agentreach.policy.rule_book import parsed
from agentreach.policy.rule_checks import check_stored
from agentreach.policy.rules import Rule
from agentreach.registry import history
from agentreach.registry.records import StoredRule
from agentreach.store.database import Transaction

MAX_STORED_RULES = 200
MAX_RULE_BYTES = 16 * 1024
MAX_NAME_CHARACTERS = 100


class RuleView(Struct, frozen=True, omit_defaults=True):
    name: str
    sentence: str
    reason: str = ""
    place: str = ""  # in the config or the code
    stored: StoredRule | None = None  # if an admin made it


def may_see(principal: Principal) -> bool:
    return principal.holds(APPROVER, AUDITOR)


async def every(app: App, *, principal: Who = OPERATOR, language: Language = ENGLISH) -> list[RuleView]:
    """The config's in the order in which they apply, and then the stored ones."""
    if not may_see(who := app.principal(principal)):
        require_role(who, AUDITOR, phrase("purpose.see_rules"))
    await app.runtime.registry.refresh()
    policy = app.settings.policy
    found = [
        RuleView(getattr(it, "__name__", "rule"), phrase("rule.says.function")) for it in policy.functions
    ]
    for number, rule in enumerate(policy.written_rules, 1):
        name = rule.name or phrase("rule.numbered", number=number)
        found.append(RuleView(name, _sentence(app, rule, language), rule.reason, rule.place))
    return found + [_view(app, it, language) for it in app.runtime.registry.rules]


async def create(
    app: App, keys: Mapping[str, Any], *, by: Who = OPERATOR, language: Language = ENGLISH
) -> RuleView:
    """`keys` are those of a `[[policy.rules]]` table, with a `name` and one `tool`."""
    who = app.principal(by)
    require_role(who, ADMIN, phrase("purpose.change_rules"))
    name = keys.get("name")
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_CHARACTERS):
        raise ReachError(phrase("rule.needs_name", limit=MAX_NAME_CHARACTERS))
    tool = await catalogue.get(app, str(keys.get("tool", "")), who)
    if app.scrubber.finds_in(keys):
        raise ReachError(phrase("rule.holds_secret"))
    kept = to_storable_json({**keys, "tool": tool.name}, app.scrubber)
    if len(codec.encode(kept)) > MAX_RULE_BYTES:
        raise ReachError(phrase("rule.too_large", limit=MAX_RULE_BYTES // 1024))
    stored = StoredRule(secrets.token_hex(6), kept, who.id, app.clock())
    shelf = app.runtime.registry.shelf

    def add(tx: Transaction) -> None:
        others = [parsed(it) for it in shelf.rules.all(tx)]
        if len(others) >= MAX_STORED_RULES:
            raise ReachError(phrase("rule.too_many", limit=MAX_STORED_RULES))
        check_stored(parsed(stored), tool, [*app.settings.policy.written_rules, *others])
        shelf.put_rule(tx, stored)
        history.write(tx, app.settings.app, who, stored.created_at, "add_rule", tool.name, None, kept)

    try:
        await app.runtime.store.db.write(add)
    except ConfigError as error:  # the fault is in what was given, and not in the config
        raise ReachError(error.args[0]) from None
    await app.runtime.registry.refresh()
    return _view(app, stored, language)


async def delete(app: App, rule_id: str, *, by: Who = OPERATOR) -> RuleView:
    """By its id, so that a stale page cannot delete a later rule of the same name."""
    who = app.principal(by)
    require_role(who, ADMIN, phrase("purpose.change_rules"))
    shelf = app.runtime.registry.shelf

    def drop(tx: Transaction) -> StoredRule:
        if (stored := shelf.rules.get(tx, rule_id)) is None:
            raise Conflict(phrase("rule.gone"))
        shelf.drop_rule(tx, stored)
        tool = stored.keys["tool"]
        history.write(tx, app.settings.app, who, app.clock(), "delete_rule", tool, stored.keys, None)
        return stored

    dropped = await app.runtime.store.db.write(drop)
    await app.runtime.registry.refresh()
    return _view(app, dropped, ENGLISH)


async def try_call(
    app: App, tool: str, arguments: Mapping[str, Any], *, asked_by: str, origin: Origin, by: Principal
) -> Verdict:
    """What policy would say to a call that `asked_by` makes. Only an admin may try another's."""
    caller = by
    if asked_by not in ("", by.id):
        require_role(by, ADMIN, phrase("purpose.try_as_another"))
        known = await app.runtime.store.db.read(app.runtime.rights.known)
        if asked_by not in known:
            hint = did_you_mean(asked_by, known)
            raise NotFound(phrase("grant.no_principal", name=asked_by[:100], hint=hint))
        caller = known[asked_by]
    return await tools.explain(app, tool, arguments, principal=caller, origin=origin)


def _sentence(app: App, rule: Rule, language: Language) -> str:
    """The language is for the names of its tool. The rest is a phrase, which any reader can retell."""
    is_for_one = len(rule.tools) == 1 and "*" not in rule.tools[0]
    return wording.sentence(rule, catalogue.names(app, rule.tools[0], language) if is_for_one else None)


def _view(app: App, stored: StoredRule, language: Language) -> RuleView:
    rule = parsed(stored)
    return RuleView(rule.name, _sentence(app, rule, language), rule.reason, stored=stored)
