"""Words, keywords, language and the parts of a request."""

import re
import unicodedata
from functools import cache, lru_cache

from Stemmer import Stemmer

MAX_CHARACTERS = 2000
MAX_PARTS = 10

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, kana, Chinese, Hangul
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+")
_LANGUAGE_UNIT = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_{_UNSPACED}]+")
_NAME_GAP = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NEW_STEP = (
    "can|could|please|i|what|how|get|find|retrieve|fetch|search|look|list|show|tell|give|provide|check"
    "|recommend|suggest|calculate|analy[sz]e|summari[sz]e|translate|send|email|notify|create|add|update"
    "|delete|cancel|book|export|save|write"
)
_PART_GAP = re.compile(
    r"(?<=[.!?;]) |[。\n]|(?<=[!?;])(?=[^\x00-\x7f])"
    rf"|,? (?:and then|and also|as well as|then|also) |, and | and (?=(?:{_NEW_STEP})\b)"
    r"|,?(?:然后|并且|另外|接着|顺便)|,(?:同时|以及|最后|并|再|还)|[并再](?=[把给将帮发查])",
    re.IGNORECASE,
)


def name_words(name: str) -> str:
    """Reads getUser_byID as: get User by ID."""
    return _NAME_GAP.sub(" ", name).strip()


def keywords(text: str) -> list[str]:
    """Stems of words, and pairs of characters where a script leaves no spaces."""
    found: list[str] = []
    for chunk in text.split():
        found += _chunk_keywords(chunk)
    return found


@lru_cache(maxsize=1 << 16)
def _chunk_keywords(chunk: str) -> tuple[str, ...]:
    chunk = unicodedata.normalize("NFKC", chunk)
    words = _WORD.findall(name_words(chunk).casefold())
    words = [word for word in words if len(word) > 1 and not word.isdigit() and word not in _stopwords()]
    pairs = [run[at : at + 2] for run in _UNSPACED_RUN.findall(chunk) for at in range(len(run) - 1 or 1)]
    return (*Stemmer("english", 0).stemWords(words), *pairs)  # a stemmer cannot be shared by threads


@cache
def _stopwords() -> frozenset[str]:
    from bm25s.stopwords import STOPWORDS_EN_PLUS

    return frozenset(STOPWORDS_EN_PLUS)


def is_english(text: str) -> bool:
    """Judged by the letters alone, and allowing for a foreign name here and there."""
    if text.isascii():
        return True
    words = _LANGUAGE_UNIT.findall(text)
    return sum(not word.isascii() for word in words) <= 0.15 * len(words)


def well_formed(text: str) -> str:
    """Without the lone surrogates that JSON lets through and no tokenizer takes."""
    return text.encode(errors="replace").decode()


def split_parts(request: str) -> list[str]:
    """Sentences and steps. Of a long request, the start and the end, where people say what they want."""
    text = _ends(request.strip(), MAX_CHARACTERS)
    text = _ends(unicodedata.normalize("NFKC", well_formed(text)), MAX_CHARACTERS)
    parts: list[str] = []
    for piece in filter(None, map(str.strip, _PART_GAP.split(text))):
        if parts and min(len(keywords(piece)), len(keywords(parts[-1]))) < 2:  # too little to be a step
            parts[-1] += " " + piece
        else:
            parts.append(piece)
    if len(parts) > MAX_PARTS:
        kept = MAX_PARTS // 2
        parts[kept : 1 - kept] = [" ".join(parts[kept : 1 - kept])]
    return parts


def _ends(text: str, characters: int) -> str:
    half = characters // 2
    return text if len(text) <= characters else f"{text[: half - 1]}\n{text[-half:]}"
