"""The encoding of bytes that name none, which is chardet's word."""

import re

# chardet judges by the first 16 KB, and in those, English would outvote a few names. No option changes that.
_MIDDLE_OF_ASCII = re.compile(rb"(?<=[\t-\r -~]{8})[\t-\r -~]+(?=[\t-\r -~]{8})")
_MAX_CUTS = 12_500  # each leaves 16 bytes, and chardet reads 200,000
# Each candidate takes some short Chinese texts for its own. So those that Excel does not write need more
# than a word to go on, and the rarest code pages are left out.
_USUAL = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("gb18030", "big5hkscs", "cp949", "cp932", "iso2022_jp_2", "cp874", "iso8859-2", "mac-roman", "cp850"),
    *(f"cp{page}" for page in range(1250, 1259)),
]
_ALL = [*_USUAL, "euc_jis_2004", "koi8-r", "cp866"]
_WORD_BYTES = 8


def detected(content: bytes) -> str:
    """The name of a Python codec. Content that is not text gets UTF-8, which will fail to decode it."""
    from chardet import detect

    sample = _MIDDLE_OF_ASCII.sub(b"", content, _MAX_CUTS)
    is_one_word = len(sample) - len(sample.decode("ascii", "ignore")) <= _WORD_BYTES
    found = detect(sample, include_encodings=_USUAL if is_one_word else _ALL, compat_names=False)
    return found["encoding"] or "utf-8"
