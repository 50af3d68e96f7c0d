"""The language of each person for whom the config names none, from their locale on the platform."""

import asyncio
import logging

from agentreach.chat.desk import Desk
from agentreach.chat.queues import cause_of, is_passing
from agentreach.i18n import language_for

log = logging.getLogger("agentreach")

_PAUSE_SECONDS = 20


async def learn_languages(desk: Desk) -> None:
    settings = desk.transport.settings
    for user, own in settings.users.items():
        if not (own.language or settings.language) and (locale := await _locale_of(desk, user)):
            desk.people[user] = desk.people[user]._replace(language=language_for(locale))


async def _locale_of(desk: Desk, user: str) -> str:
    while True:
        try:
            return await desk.transport.locale_of(user)
        except Exception as error:
            if not is_passing(error):
                log.warning("%s cannot read the language of %s. %s", desk.where, user, cause_of(error))
                return ""
        await asyncio.sleep(_PAUSE_SECONDS)
