"""Whether the name of a header, a variable or a field says that its value is a secret."""

import re

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_SECRET = re.compile(
    r"(keys?|token|secret|passw(or)?d|passphrase|passcode|credentials?|cookie|signature|session( ?id)?"
    r"|authorization|authentication|\b(pass|pwd|pat|auth|ak|sk|jwt|sig|bearer|(app|access) ?code))\b"
    r"|密码|密钥|秘钥|私钥|口令|令牌|授权码"
)
# These say something about a secret, or mean another kind of key.
_PUBLIC = re.compile(
    r"\b(type|user|name|username|email|version|mode|method|scheme|algorithm|ur[il]|host|file|path|dir|ttl"
    r"|timeout|expiry|(?<!session )id"
    r"|(idempotency|cache|partition|routing|sort|primary|project|tenant|public) ?key)$"
)


def is_secret_name(name: str) -> bool:
    words = re.sub(r"[\W_]+", " ", _WORD_START.sub(" ", name)).strip().lower()
    return bool(_SECRET.search(words)) and not _PUBLIC.search(words)
