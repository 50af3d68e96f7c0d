"""One figure of an answer: its value, how precise it claims to be, and what it measures."""

import re
from typing import Literal

from msgspec import Struct

from agentreach.agent.grounding.moments import Key
from agentreach.agent.grounding.numerals import read_number

CENTS = 100.0
Measure = Literal["amount", "share", "multiple", "records"]


class Figure(Struct, frozen=True):
    """Values from `low` to `high` may be written this way. A share is held as a fraction."""

    start: int
    end: int
    value: float
    low: float
    high: float
    measure: Measure = "amount"
    negative: bool = False
    scales: tuple[float, ...] = ()  # the evidence may hold it in other units: times one of these
    as_date: tuple[Key, ...] = ()  # 3/14 may be a date


def _after(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\**[ -]?(?:{pattern})", re.ASCII | re.I)


def _before(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})[ *]{{0,3}}$", re.ASCII | re.I)


_PREFIX = re.compile(
    r"(?:(?<![\w%)\0-])(?P<minus>-))?(?P<currency>[$€£¥￥]|USD ?|EUR ?|RMB ?|CNY ?)?"
    r"(?P<inner>(?<=[$€£¥￥])-)?"
    r"(?P<share>百分之)?$",
    re.ASCII,
)
_SHARE = _after(
    r"%|percent(?:age points?)?\b|per cent\b|pp\b|个百分点"
    r"|(?P<tenths>成(?![功交本员为立品])|折(?![扣合算]))"
)
_MULTIPLE = _after(r"[x×](?! ?[\d$])(?!\w)|times\b|fold\b|倍")
_RECORDS = _after(
    r"(?:[a-z-]+(?<!s) )?(?:orders|rows|records|results|entries|customers|users|tickets|invoices|files|deals"
    r"|transactions|accounts|employees|emails|messages|products|errors|failures|failed|matches)\b"
    r"|[笔条单家](?!建议|路|规则|原则|思路|理由|经验)"
    r"|[个张份位名封](?:订单|客户|用户|工单|发票|文件|记录|员工|邮件|商品|仓库)"
)
_UNIT = _after(r"[多余]?[元块件台人张箱吨]|items\b|units\b|dollars\b|euros\b")
_CHINESE_UNIT = re.compile("[多余]?[个位名份次天家笔条单年岁封美欧港日小秒分左，。、；]|$")
_OWN_WORK = _after(
    r"(?:[a-z]+ )?(?:steps?|calls?|rounds?|attempts?|tries|retries|tools?|options?|ways|things|suggestions"
    r"|recommendations|reasons|takeaways)\b|个?步|轮|次(?:尝试|调用|重试)|[个条点种]?(?:工具|建议|方案|办法|原因)"
)
_PERIOD = _after(r"(?:second|minute|hour|day|week|month|year)s?\b|h\b|个?(?:天|日|周|月|年|小时|分钟)")
_WINDOW = _before(r"\b(?:last|past|next|previous|prior)|过去|近|未来|接下来")
_ORDINAL = _before(
    r"\b(?:top|bottom|first|step|option|phase|part|page|row|line|item|section|tier|level|round|attempt|week"
    r"|table|figure|rank|no\.)|#|(?<![目当])前|双|(?<![本上下每])周|星期|步骤|方案|选项"
)
_RATING_SCALE = _before(r"\.\d\d?\** ?(?:/|out of)|满分为?")  # the 5 of "4.8/5"
_ABOUT = _before(r"\b(?:about|around|roughly|approx\w*\.?|some|close to)|[~≈约]|大概|差不多|约为")
_OVER = _before(r"\b(?:over|above|more than|at least|exceed\w*)|[>≥超逾]|超过了?|高于|至少|突破")
_UNDER = _before(r"\b(?:under|below|less than|fewer than|nearly|almost|within)|[<≤近]|不到|不足|低于")
_OR_MORE = re.compile(r"[多余]|\+(?! ?\d)|.?以上")
_OR_SO = re.compile(r".{0,2}(?:左右|上下)")
_MANNER_OF_SPEAKING = re.compile("(?i)a |[一二两三四五六七八九]{2}")  # "thanks a million", 两三个
_SHORT_DATE = re.compile(r"(?<![\d/.-])(\d\d?)[/-](\d\d?)(?![\d/-])", re.ASCII)

_SECONDS = {
    r"ms\b|millisec|毫秒": 1e-3,
    r"s\b|sec|秒": 1,
    r"min|分钟": 60,
    r"h\b|hr|hour|个?小时": 3600,
    r"d\b|day|天": 86400,
}
_CONVERSIONS = [
    *(
        (unit, tuple(size / other for other in _SECONDS.values() if other != size))
        for unit, size in _SECONDS.items()
    ),
    *(
        (rf"{prefix}i?B\b", tuple(base**n for base in (1000.0, 1024.0) for n in range(1, power + 1)))
        for power, prefix in enumerate("KMGT", 1)
    ),
    (r"years?\b|年", (12.0, 365.0)),
    (r"months?\b|个月", (30.0, 1 / 12)),
    (r"weeks?\b|周|个?星期", (7.0,)),
    (r"kg\b|km\b|公斤|千克|公里|吨", (1000.0,)),
    (r"m\b", (1e6,)),
]
_CONVERTIBLE = _after("|".join(f"({unit})" for unit, _ in _CONVERSIONS))
# A rate may be worked out from another period: 1,200 a year from 100 a month.
_RATES = [
    (re.compile(rf"(?:{chinese})\D{{0,6}}\0|\0[^\d,.]{{0,12}}(?:\b(?:a|per) |/)(?:{english})"), scales)
    for chinese, english, scales in (
        ("[每全一]年", "year|年", (1 / 12, 1 / 52, 1 / 365, CENTS)),
        ("每个?月|月均", "month|月", (12.0, 3.0, 1 / 30, CENTS)),
        ("每[天日]|日均", "day|天", (7.0, 30.0, 31.0, 365.0, CENTS)),
    )
]
_SCALE_ONLY = re.compile(r"[\d.]+ ?(?:[万亿kKM]|million)")


def read_figure(text: str, start: int, end: int) -> Figure | None:
    """The figure at this match of NUMBER, unless it is an ordinal, an idiom or the like."""
    written, after = text[start:end], text[end : end + 32]
    prefix = _PREFIX.search(text, max(0, start - 6), start)
    assert prefix
    before = text[max(0, prefix.start() - 14) : prefix.start()]
    value, step = read_number(written)
    share = _SHARE.match(after)
    is_share = bool(share or prefix["share"])
    if not is_share and not prefix["currency"] and _is_no_figure(written, value, before, after):
        return None
    unit, scales = 1.0, _scales(written, step, before, after, bool(prefix["currency"]))
    measure: Measure = "amount"
    if is_share:
        if share and share["tenths"] == "折":  # 八折 is 80% and no less, 八五折 is 85%
            step = 0.1 if value < 10 else 1
        unit = 0.1 if share and share["tenths"] and value < 10 else 0.01
        measure, scales = "share", (100.0,)
        end += share.end() if share else 0
        if share and share["tenths"] == "折" and 0 < value < 100:  # a discount is stored either way round
            off = (1 - value * unit) / (value * unit)
            scales = (100.0, 10.0, off, off * 100)
    elif _MULTIPLE.match(after):
        measure = "multiple"
    elif step == 1 and not prefix["currency"] and _RECORDS.match(after):
        measure = "records"
    low, high = _range(value, step, before, written + "\0" + text[end : end + 10], measure)
    negative = bool(prefix["minus"] or prefix["inner"])
    dates = _as_date(text, start, end) if value < 32 else ()
    return Figure(
        prefix.start(), end, value * unit, low * unit, high * unit, measure, negative, scales, dates
    )


def _is_no_figure(written: str, value: float, before: str, after: str) -> bool:
    if value < 1000 and (_OWN_WORK.match(after) or (_WINDOW.search(before) and _PERIOD.match(after))):
        return True
    is_place = value < 100 and value.is_integer() and _ORDINAL.search(before) and not _UNIT.match(after)
    if is_place or before.rstrip().endswith("第"):
        return True
    if value in (5, 10, 100) and _RATING_SCALE.search(before):
        return True
    if written == "0" and _RECORDS.match(after):  # says no more than "no errors"
        return True
    if written[0].isdigit():
        return after[:2] in ("st", "nd", "rd", "th") or (value < 32 and after[:1] in ("日", "号"))
    if value < 2 or _MANNER_OF_SPEAKING.match(written):
        return True
    if _RECORDS.match(after) or (_UNIT.match(after) and after[:2] not in ("件事", "块儿")):
        return False
    return value <= 10 or not (written.isascii() or len(written) > 3 or _CHINESE_UNIT.match(after))


def _range(value: float, step: float, before: str, rest: str, measure: Measure) -> tuple[float, float]:
    written, _, after = rest.partition("\0")
    coarse = step
    while step >= 1 and value and value % (coarse * 10) == 0:
        coarse *= 10
    if _OVER.search(before) or _OR_MORE.match(after) or "多" in written or "余" in written:
        return value, value + min(coarse, value / 2 if value > 9 else 1)
    if _UNDER.search(before):
        return value - min(coarse, value / 4), value
    if _ABOUT.search(before) or _OR_SO.match(after):
        slack = max(step / 2, min(coarse / 2, value / 10))
        if step < 1 and _CONVERTIBLE.match(after):  # "about 1.5 minutes" for 94 seconds
            slack = max(slack, min(step, value / 20))
    elif measure == "records" and value < 1000:
        slack = 0
    elif step < 1 or measure in ("share", "multiple"):
        slack = step / 2
    else:
        slack = min(coarse / 2 if value >= 1000 else step / 2, value / 20) if value >= 10 else 0
    cut_off = step if step != 1 and value >= 100 * step else 0  # 66.6 for 66.67
    return value - slack, value + max(slack, cut_off * 0.99)


def _scales(written: str, step: float, before: str, after: str, is_money: bool) -> tuple[float, ...]:
    for period, scales in _RATES:
        if period.search(f"{before}\0{after}"):
            return scales
    if unit := _CONVERTIBLE.match(after):
        return _CONVERSIONS[(unit.lastindex or 1) - 1][1]
    if _SCALE_ONLY.fullmatch(written) and (bare := re.match(r"\d+(?:\.\d+)?", written)) and float(bare[0]):
        scale = float(bare[0]) / read_number(written)[0]  # a column kept in 万元 or in thousands
        return (scale,) if len(bare[0]) > 2 else ()
    return (CENTS,) if is_money or step == 0.01 or after[:1] == "元" else ()


def _as_date(text: str, start: int, end: int) -> tuple[Key, ...]:
    for found in _SHORT_DATE.finditer(text, max(0, start - 3), end + 4):
        if found.start() <= start < found.end():
            first, second = int(found[1]), int(found[2])
            return ("date", 0, first, second), ("date", 0, second, first)
    return ()
