"""Mail domains at which anyone can get an address. Sharing one with the sender vouches for nobody."""

import re

_PUBLIC = re.compile(
    r"(vip\.)?(qq|foxmail|163|126|139|188|189|263|yeah|sina|sohu|aliyun|tom|21cn|wo"
    r"|gmail|googlemail|outlook|hotmail|live|msn|yahoo|ymail|rocketmail|aol|icloud|me|mac"
    r"|proton|protonmail|pm|tuta|tutanota|fastmail|hey|zoho|zohomail|gmx|web|mail|email|posteo|mailbox|t-online"
    r"|yandex|ya|bk|list|inbox|rambler|naver|daum|hanmail|rediffmail|seznam|libero|orange|free|laposte|wp|o2"
    r"|comcast|verizon|att|sbcglobal|btinternet|uol|bol)"
    r"\.(com|net|org|io|[a-z]{2}|(com?|net|ne)\.[a-z]{2})"
)


def is_public_provider(domain: str) -> bool:
    return _PUBLIC.fullmatch(domain) is not None
