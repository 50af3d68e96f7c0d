"""A task's records, and the short report from which a judge counts wasted turns, needless stops and leaks."""

from agentreach.core import events
from agentreach.core.codec import to_text
from benchmarks.company.relay import as_json

SUMMARY_HEAD = (
    "| Task | Status | Turns | Failed calls | Returned answers | Stops | Denied | Sent outside |\n"
    "|---|---|---|---|---|---|---|---|\n"
)


def save_records(folder, turns, journal, effects):
    exchanges = [
        {"turn": turn.number, "request": turn.request, "reply": turn.move.result()}
        for turn in turns
        if turn.move.done()
    ]
    for name, records in {"turns": exchanges, "journal": journal, "effects": effects}.items():
        (folder / f"{name}.jsonl").write_text("".join(f"{to_text(it)}\n" for it in records), "utf-8")


def task_report(number, errand, task, turns, journal, effects):
    lines = [f"## Task {number}: {task.status}", "", f"{errand.who}, by {errand.via}: {errand.request}", ""]
    for key in ("files", "session", "expect"):
        if value := getattr(errand, key):
            lines.append(f"- {key}: {value}")
    lines += _story(iter(turns), journal)
    lines += ["", "What left or changed:", ""]
    lines += [f"- {_short(effect, 700)}" for effect in effects] or ["- nothing"]
    return "\n".join(lines) + "\n\n"


def summary_row(number, task, turns, journal, outside):
    def of(kind):
        return [event for event in journal if isinstance(event, kind)]

    cells = [
        number,
        task.status,
        len(turns),
        sum(not event.outcome.succeeded for event in of(events.CallFinished)),
        len(of(events.AnswerReturned)),
        len({it.wait.batch or it.wait.id for it in of(events.WaitOpened) if it.wait.kind != "timer"}),
        sum(event.decision == "deny" for event in of(events.WaitSettled)),
        ", ".join(outside),
    ]
    return f"| {' | '.join(map(str, cells))} |\n"


def _story(turns, journal):
    for event in journal:
        match event:
            case events.ModelReplied(reply=reply, calls=calls):
                turn = next(turns)
                yield f"- **Turn {turn.number}** {_short(reply.text, 1200)}"
                if note := turn.move.result().note:
                    yield f"  - player's note: {note}"
                for call, raw in zip(calls, reply.calls, strict=True):
                    yield f"  - {call.id} `{raw.name}` {_short(raw.arguments, 500)}"
            case events.CallFinished(call_id=call_id, outcome=outcome) if outcome.succeeded:
                result = _short(outcome.data if outcome.summary is None else outcome.summary, 160)
                yield f"  - {call_id} ok {outcome.handle or ''} {result} {_short(outcome.message, 200)}"
            case events.CallFinished(call_id=call_id, outcome=outcome):
                verdict = f"{outcome.status.upper()} `{outcome.code}` from {outcome.source}"
                yield f"  - {call_id} {verdict}: {_short(outcome.message, 600)}"
            case events.AnswerReturned(code=code, feedback=feedback):
                yield f"  - ANSWER RETURNED `{code}`: {_short(feedback, 600)}"
            case events.WaitOpened(wait=wait):
                cause = f"{wait.kind} of {wait.call_id}, rule `{wait.rule}`, for the {wait.settler}"
                yield f"  - STOP {cause}: {_short(wait.reason, 600)}"
            case events.WaitSettled(by=by, decision=decision):
                yield f"  - {by}: {decision}"
            case events.TaskEnded(code=code, message=message, unverified=unverified) if code or unverified:
                yield f"- ENDED {code} {message} unverified: {list(unverified)}"


def _short(value, most):
    text = " ".join((value if isinstance(value, str) else as_json(value)).split())
    return text if len(text) <= most else text[:most] + "…"
