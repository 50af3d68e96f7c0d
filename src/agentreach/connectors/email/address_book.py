"""Who may be mailed, and the groups that stand for several people."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from agentreach import ToolError
from agentreach.connectors.common import excerpt
from agentreach.connectors.email.message import Mailbox
from agentreach.connectors.email.providers import is_public_provider
from agentreach.i18n import phrase, retold_as


@dataclass(frozen=True)
class AddressBook:
    groups: Mapping[str, Sequence[str]]
    allowed: Sequence[str] | None  # patterns; None allows anyone

    def known(self) -> list[str]:
        """A pattern that leaves the domain open, such as `*@*.com`, names nobody."""
        patterns = self.allowed or []
        return [it for it in patterns if re.search(r"(@[\w-]+|[@.][\w-]+\.[\w-]+)$", it)]

    def own(self, sender: str) -> list[str]:
        """The groups' members and the sender, with its domain unless anyone can get an address there."""
        members = [*(it for group in self.groups.values() for it in group), sender]
        own = [Mailbox.parse(member).address for member in members]
        domain = own[-1].rpartition("@")[2]
        return own if is_public_provider(domain) else [*own, f"*@{domain}", domain, f"*.{domain}"]

    def expand(self, entries: Sequence[str]) -> list[Mailbox]:
        texts = [text for entry in entries for text in self.groups.get(entry.strip(), [entry])]
        try:
            mailboxes = list(dict.fromkeys(map(Mailbox.parse, texts)))
        except ValueError as error:
            message = phrase("mail.give_a_list", problem=error, groups=self.group_names())
            raise ToolError(retold_as(message.strip(), message), code="param_error") from None
        if denied := [mailbox.address for mailbox in mailboxes if not self.allows(mailbox)]:
            allowed = ", ".join(self.allowed or ["nobody"])
            message = phrase("mail.recipient_denied", denied=", ".join(denied), allowed=allowed)
            raise ToolError(message, code="recipient_denied")
        return mailboxes

    def allows(self, mailbox: Mailbox) -> bool:
        patterns = ["*"] if self.allowed is None else self.allowed
        return any(fnmatchcase(mailbox.address.lower(), pattern.lower()) for pattern in patterns)

    def group_names(self) -> str:
        return phrase("mail.groups", groups=excerpt(", ".join(self.groups), 1000)) if self.groups else ""
