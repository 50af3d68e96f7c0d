"""Each form acts once, on whichever server it reaches, and the next page says what it did.

A form is claimed in the store before it acts. What it did is stored with the claim, so the address of the
next page holds only an id, and no link can put words on a page.
"""

import asyncio
import re

from msgspec.structs import replace
from starlette.datastructures import URL
from starlette.responses import RedirectResponse, Response

from agentreach.api.sent_forms import KEPT_SECONDS, Notice, SentForm, SentForms
from agentreach.core import codec
from agentreach.core.errors import Conflict, ReachError
from agentreach.i18n import joined, phrase
from agentreach.server.console.request import PageAnswer, PageRequest
from agentreach.server.responses import Refusal

_NOTICE_SECONDS = 300  # after that, a reloaded page may have moved on from what the notice says
_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.05


async def act_once(page: PageRequest, action: PageAnswer) -> Response:
    """A form that is refused, or that leads to no other page, can be sent again."""
    forms = SentForms(page.reach)
    form = SentForm(_id_of(page), page.who.id, page.now)
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not await forms.claim(form):
                if first := await _handled(forms, form):
                    return _redirect(first.location, again=first.id)
    except TimeoutError:
        raise Conflict(phrase("form.still_handled")) from None
    try:
        response = await action(page)
    except (Refusal, ReachError):
        await forms.release(form)
        raise
    if not isinstance(response, RedirectResponse):
        await forms.release(form)
        return response
    location = response.headers["location"]
    await forms.finish(replace(form, location=location, notice=page.notice))
    return _redirect(location, done=form.id) if page.notice else response


async def notice_for(page: PageRequest) -> Notice | None:
    """Of the form that led to this page."""
    form_id = page.given("again") or page.given("done")
    if not re.fullmatch(r"\d+-\w+", form_id, re.ASCII):
        return None
    form = await SentForms(page.reach).get(form_id, page.who.id)
    if form and page.given("again"):
        told = [page.language.say("form.sent_before"), form.notice.text if form.notice else None]
        return Notice(joined(told), changed=False)
    return form.notice if form and page.now < form.sent_at + _NOTICE_SECONDS else None


def _id_of(page: PageRequest) -> str:
    """Another button of the same form, or other values in it, make another action."""
    form_id = page.given("form_id") or page.new_form_id()
    shown = re.fullmatch(r"(\d{1,12})-\w+", form_id, re.ASCII)
    if not shown or abs(page.now - int(shown[1])) > KEPT_SECONDS:
        raise Conflict(phrase("form.out_of_date"))
    return f"{shown[1]}-{codec.digest([form_id, page.who.id, page.path, page.values])[:16]}"


async def _handled(forms: SentForms, form: SentForm) -> SentForm | None:
    """Waits for the request that has the claim. None if that one was refused."""
    while (first := await forms.get(form.id, form.principal)) and not first.location:
        await asyncio.sleep(_POLL_SECONDS)  # it may be on another server
    return first


def _redirect(location: str, **query: str) -> Response:
    return RedirectResponse(
        URL(location).remove_query_params(["done", "again"]).include_query_params(**query), 303
    )
