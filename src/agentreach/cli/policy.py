"""`reach policy` and `reach grants`."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agentreach import api, cli
from agentreach.cli import opt
from agentreach.cli.common import OPERATOR, with_reach, with_store, without_tools
from agentreach.cli.output import (
    local_time,
    print_json,
    print_table,
    retold,
    say,
    stdout_kept_clear,
    styled_status,
)
from agentreach.i18n import phrase
from agentreach.text import conditions
from agentreach.text import waits as wait_words

if TYPE_CHECKING:
    from agentreach import Reach
    from agentreach.api.grants import GrantView
    from agentreach.api.types import Verdict

app = typer.Typer()
policy = typer.Typer(
    name="policy", help="See the rules, and what they would decide for a call.", no_args_is_help=True
)
grants = typer.Typer(name="grants", help="Approve calls in advance, within limits.", no_args_is_help=True)
app.add_typer(policy)
app.add_typer(grants)

TriggerOption = Annotated[str | None, typer.Option(metavar="NAME", help="For the tasks of this trigger.")]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(metavar="ARGUMENT=VALUE", help="An allowed value; * is a wildcard. Repeatable."),
]

_STYLES = {"run": "bold green", "confirm": "bold yellow", "approve": "bold yellow", "deny": "bold red"}


@policy.command()
def explain(
    tool: opt.Tool,
    arguments: opt.Arguments = None,
    principal: opt.As = OPERATOR,
    origin: Annotated[
        Literal["user", "automatic"] | None,
        typer.Option(help="The default is user, or automatic with --trigger."),
    ] = None,
    trigger: TriggerOption = None,
    session: opt.Session = None,
    outside_text: Annotated[
        bool, typer.Option("--outside-text", help="Assume that the task has read outside text.")
    ] = False,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Say what would happen to a call, and by which rule. Nothing runs."""

    async def work(reach: "Reach") -> "Verdict":
        return await reach.explain(
            tool,
            cli.values.parse_arguments(arguments, await cli.values.text_parameters(reach, tool)),
            principal=principal,
            origin=origin or ("automatic" if trigger else "user"),
            trigger=trigger,
            session=session,
            outside_text=outside_text,
        )

    with stdout_kept_clear():
        verdict = with_reach(config, work)
    if as_json:
        print_json(verdict)
    else:
        headline = wait_words.outlook(verdict.decision, verdict.approver_role, verdict.approvals)
        # The reason of one of the app's own rules names it.
        why = (
            verdict.reason
            if verdict.place
            else phrase("verdict.by", rule=verdict.rule, reason=verdict.reason)
        )
        say((retold(headline), _STYLES[verdict.decision]), "\n", retold(why))


@policy.command("rules")
def list_rules(principal: opt.As = OPERATOR, config: opt.Config = None, as_json: opt.Json = False) -> None:
    """List your own rules in plain words."""
    with stdout_kept_clear():
        found = with_reach(config, lambda reach: api.rules.every(reach, principal=principal))
    if as_json:
        print_json(found)
        return
    for it in found:
        place = phrase("rule.stored_as", id=it.stored.id, who=it.stored.created_by) if it.stored else it.place
        say((retold(it.name), "bold"), "  ", (retold(place), "dim"), "\n  ", retold(it.sentence))
    if not found:
        say(retold(phrase("rule.none")))


@policy.command()
def delete_rule(
    rule_id: Annotated[str, typer.Argument(metavar="ID", help="As `reach policy rules` shows it.")],
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
) -> None:
    """Delete a rule that was made in the console."""
    deleted = without_tools(config, lambda reach: api.rules.delete(reach, rule_id, by=principal))
    say(retold(phrase("did.delete_rule", name=deleted.name)))


@grants.command()
def create(
    tool: opt.Tool,
    until: Annotated[str, typer.Option(metavar="WHEN", help="A date, a time, or a duration: 30d.")],
    trigger: TriggerOption = None,
    holder: Annotated[
        str | None, typer.Option("--for", metavar="PRINCIPAL", help="For the tasks of this principal.")
    ] = None,
    allow: AllowOption = None,
    least: Annotated[list[str] | None, typer.Option("--min", metavar="ARGUMENT=N", help="Minimum.")] = None,
    most: Annotated[list[str] | None, typer.Option("--max", metavar="ARGUMENT=N", help="Maximum.")] = None,
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Approve calls of a tool until a date. The grant is for one trigger or principal."""

    async def work(reach: "Reach") -> "GrantView":
        texts = await cli.values.text_parameters(reach, tool)
        bounds: dict[str, Any] = {}
        for word in allow or ():
            for name, value in cli.values.parse_arguments([word], texts).items():
                values = value if isinstance(value, list) else [value]
                bounds.setdefault(name, {}).setdefault("allow", []).extend(values)
        for kind, words in (("min", least), ("max", most)):
            for name, value in cli.values.parse_arguments(words).items():
                bounds.setdefault(name, {})[kind] = value
        end = cli.values.parse_time(until, "--until", ahead=True, day_end=True)
        return await reach.grants.create(
            tool, until=end, trigger=trigger, principal=holder, bounds=bounds, by=principal
        )

    _print_one(with_reach(config, work), as_json)


@grants.command("list")
def list_grants(config: opt.Config = None, as_json: opt.Json = False) -> None:
    """List the grants. That includes those that have expired, were revoked or whose tool has changed."""
    found = []
    if with_store(config, lambda reach: reach.grants.list()):  # only then are the tools needed
        found = with_reach(config, lambda reach: reach.grants.list())
    if as_json:
        print_json([it.to_json(time.time()) for it in found])
    else:
        _print_grants(found)


@grants.command()
def revoke(
    grant_id: Annotated[str, typer.Argument(metavar="ID", help="The grant's id.")],
    principal: opt.As = OPERATOR,
    config: opt.Config = None,
    as_json: opt.Json = False,
) -> None:
    """Revoke a grant immediately."""
    revoked = with_store(config, lambda reach: reach.grants.revoke(grant_id, by=principal))
    _print_one(revoked, as_json)


def _print_one(grant: "GrantView", as_json: bool) -> None:
    if as_json:
        print_json(grant.to_json(time.time()))
    else:
        _print_grants([grant])


def _print_grants(found: Sequence["GrantView"]) -> None:
    rows = [
        (
            it.id,
            styled_status(it.status(time.time())),
            it.tool,
            ", ".join(filter(None, [it.trigger and f"trigger {it.trigger}", it.principal])),
            local_time(it.expires_at),
            retold(conditions.bounds(it.bounds)),
        )
        for it in found
    ]
    print_table(["id", "status", "tool", "for", "until", "bounds"], rows, "There are no grants.")
    for it in found:
        if it.revoked_by:
            say(f"{it.id}: ", retold(phrase("console.triggers.revoked_by", who=it.revoked_by)))
