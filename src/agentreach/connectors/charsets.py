"""The encoding of bytes that name none, which is chardet's word."""

import re

_ENCODINGS = [  # the rarest code pages are left out, since each takes some short Chinese texts for its own
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("gb18030", "big5hkscs", "cp949", "cp932", "euc_jis_2004", "iso2022_jp_2", "cp874"),
    *("iso8859-2", "mac-roman", "cp850", "koi8-r", "cp866", *(f"cp{page}" for page in range(1250, 1259))),
]
# chardet judges by the first 16 KB, and in those, English would outvote a few names. No option changes that.
_MIDDLE_OF_ASCII = re.compile(rb"(?<=[\t-\r -~]{8})[\t-\r -~]+(?=[\t-\r -~]{8})")
_MAX_CUTS = 12_500  # each leaves 16 bytes, and chardet reads 200,000
# The punctuation and the 3,755 commonest characters of GB2312, as few as a name and a subject have.
_FEW_CHINESE_WORDS = re.compile(rb"[\x00-\x7f]*+(?:[\xa1-\xa3\xb0-\xd7][\xa1-\xfe][\x00-\x7f]*+){1,16}")
_HANJA = re.compile("[\u4e00-\u9fff\uf900-\ufaff\ufffd]")


def detected(content: bytes) -> str:
    """The name of a Python codec. Content that is not text gets UTF-8, which will fail to decode it."""
    from chardet import detect

    sample = _MIDDLE_OF_ASCII.sub(b"", content, _MAX_CUTS)
    codec = detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"] or "utf-8"
    return "gb18030" if _is_misjudged_gbk(sample, codec) else codec


def _is_misjudged_gbk(sample: bytes, codec: str) -> bool:
    """A few words are too little for chardet. Korean shares their bytes, but is written without Hanja."""
    if codec.startswith(("utf", "big5")) or not _FEW_CHINESE_WORDS.fullmatch(sample):
        return False
    return codec != "cp949" or _HANJA.search(sample.decode(codec, "replace")) is not None
