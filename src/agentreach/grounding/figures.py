"""One figure of a text: its value, how precise it claims to be, and what it measures."""

import re
from typing import Literal, NamedTuple

from agentreach.grounding.numerals import read_number

Measure = Literal["amount", "money", "share", "records", "period"]


class Figure(NamedTuple):
    """Values from `low` to `high` may be written this way. A share is held as a fraction."""

    start: int
    end: int
    value: float
    low: float
    high: float
    measure: Measure = "amount"
    is_negative: bool = False
    scales: tuple[float, ...] = ()  # the evidence may hold it in other units: times one of these

    @property
    def has_cents(self) -> bool:
        return self.measure == "money" and self.high - self.low < 0.05 and not self.value.is_integer()

    def covers(self, value: float) -> bool:
        return self.low * (1 - 1e-12) <= value <= self.high * (1 + 1e-12)

    def times(self, scale: float) -> "Figure":
        return self._replace(value=self.value * scale, low=self.low * scale, high=self.high * scale)


def _after(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\**[ -]?(?:{pattern})", re.ASCII | re.I)


def _before(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})[ *]{{0,3}}$", re.ASCII | re.I)


_PREFIX = re.compile(r"((?<![\w%)\0-])-)?(?:([$€£¥￥]|(?:USD|EUR|RMB|CNY) ?)(-)?|(百分之))?$", re.ASCII)
_SHARE = _after(
    r"%|percent(?:age points?)?\b|per cent\b|pp\b|个百分点|(成(?![功交本员为立品人])|折(?![扣合算叠]))"
)
_MONEY = _after(r"[多余]?[美欧]?[元块]|dollars\b|euros\b")
_RECORDS = _after(
    r"(?:orders|rows|records|results|entries|customers|users|tickets|invoices|files|transactions|errors)\b"
    r"|[笔条单](?!建议|路|规则|原则|思路|理由|经验)|[个张份位名封](?:订单|客户|用户|工单|发票|文件|记录"
    r"|员工|邮件)"
)
_CHINESE_UNIT = re.compile("[多余]?[个位名份次天家件台人张箱吨年岁封小秒分左，。、；]|$")
_OWN_WORK = _after(
    r"(?:[a-z]+ )?(?:steps?|calls?|rounds?|attempts?|tries|retries|tools?|ways|things|suggestions|reasons"
    r"|digits?)\b|个?步|轮|次(?:尝试|调用|重试)|[个条点种]?(?:工具|建议|方案|办法|原因)|位数"
)
_WINDOW = _before(r"\b(?:last|past|next|previous|prior)|过去|近|按|未来|接下来")
_ORDINAL = _before(
    r"\b(?:top|bottom|first|step|option|phase|part|page|row|line|item|section|tier|level|round|attempt|week"
    r"|leg|table|figure|rank|flight|segment|passenger|order|no\.)|#|(?<![目当])前|双|第|(?<![本上下每])周"
    r"|星期|步骤|方案|选项"
)
_RATING_SCALE = _before(r"\.\d\d?\** ?(?:/|out of)|满分为?")  # the 5 of "4.8/5"
_ABOUT = _before(r"\b(?:about|around|roughly|approx\w*\.?|some|close to)|[~≈约]|大概|差不多|约为")
_OVER = _before(r"\b(?:over|above|more than|at least|exceed\w*)|[>≥超逾]|超过了?|高于|至少|突破")
_UNDER = _before(r"\b(?:under|below|less than|fewer than|nearly|almost|within)|[<≤近]|不到|不足|低于")
_OR_MORE = re.compile(r"[多余]|\+(?! ?\d)|.?以上")
_OR_SO = re.compile(r".{0,2}(?:左右|上下)")
_MANNER_OF_SPEAKING = re.compile("(?i)a |[一二两三四五六七八九]{2}")  # "thanks a million", 两三个
_UNITS: list[tuple[re.Pattern[str], Measure, tuple[float, ...]]] = [
    (_after(r"s\b|sec|秒"), "amount", (1000,)),
    (_after(r"ms\b|毫秒"), "amount", (1e-3,)),
    (_after(r"min|分钟"), "period", (60, 60_000, 1 / 60)),
    (_after(r"h\b|hr|hour|个?小时"), "period", (60, 3600, 1 / 24)),
    (_after(r"(?:business )?day|night|[天晚]"), "period", (24, 86400)),
    (_after(r"week|周|个?星期"), "period", (7,)),
    (_after(r"month|个月"), "period", (30, 1 / 12)),
    (_after(r"year|年|岁"), "period", (12, 365)),
    (_after(r"[KMGT]i?B\b"), "amount", tuple(base**n for n in (1, 2, 3, 4) for base in (1000, 1024))),
    (_after(r"kg\b|km\b|公斤|千克|公里|吨"), "amount", (1000,)),
]
_SCALED: dict[str, tuple[float, ...]] = {"万": (1e-4,), "亿": (1e-8, 1e-4), "k": (1e-3,), "K": (1e-3,)}
_SCALED |= dict.fromkeys("Mn", (1e-6, 1e-3))


def read_figure(text: str, start: int, end: int) -> Figure | None:
    """The figure at this match of NUMBER, unless it is an ordinal, an idiom or the like."""
    written, after = text[start:end], text[end : end + 32]
    prefix = _PREFIX.search(text, max(0, start - 6), start)
    assert prefix
    before = text[max(0, prefix.start() - 14) : prefix.start()]
    value, step = read_number(written)
    unit, scales = 1.0, _SCALED.get(written[-1], ()) if written[0].isdigit() or not written.isascii() else ()
    measure: Measure = "records" if step == 1 and _RECORDS.match(after) else "amount"
    if (share := _SHARE.match(after)) or prefix[4]:
        tenths = share[1] if share else None
        measure, unit, scales = "share", 0.1 if tenths and value < 10 else 0.01, (100,)
        end += share.end() if share else 0
        if tenths == "折" and 0 < value < 100:  # 八折 is 80% and no less, and is stored either way round
            step, off = 0.1, 1 / (value * unit) - 1
            scales = (100, 10, off, off * 100)
    elif prefix[2] or _MONEY.match(after):
        measure, scales = "money", scales or (100,)
    elif _is_no_figure(written, value, before, after):
        return None
    elif known := next((known for known in _UNITS if known[0].match(after)), None):
        _, measure, scales = known
    low, high = _range(value, step, before, written[-2:] + "\0" + text[end : end + 10], measure)
    figure = Figure(prefix.start(), end, value, low, high, measure, bool(prefix[1] or prefix[3]), scales)
    return figure.times(unit)


def _is_no_figure(written: str, value: float, before: str, after: str) -> bool:
    if value in (0, 1) or (value in (5, 10, 100) and _RATING_SCALE.search(before)):
        return True
    if value < 100 and (_OWN_WORK.match(after) or _WINDOW.search(before)):
        return True
    if value < 100 and value.is_integer() and _ORDINAL.search(before):
        return True
    if written[0].isdigit():
        return after[:2] in ("st", "nd", "rd", "th")
    if _MANNER_OF_SPEAKING.match(written):
        return True
    is_counted = value > 10 and (written.isascii() or len(written) > 3 or _CHINESE_UNIT.match(after))
    return not (is_counted or _RECORDS.match(after))


def _range(value: float, step: float, before: str, rest: str, measure: Measure) -> tuple[float, float]:
    ending, _, after = rest.partition("\0")
    coarse = step
    while step >= 1 and value and value % (coarse * 10) == 0:
        coarse *= 10
    if _OVER.search(before) or _OR_MORE.match(after) or _OR_MORE.search(ending):
        return value, value + min(coarse, value / 2 if value > 9 else 1)
    if _UNDER.search(before):
        return value - min(coarse, value / 4), value
    if _ABOUT.search(before) or _OR_SO.match(after):
        slack = max(step / 2, min(coarse / 2, value / 10), min(step, value / 20))
    elif step < 1 or measure in ("share", "period"):
        slack = step / 2
    else:
        slack = min(coarse / 2 if value >= 1000 else step / 2, value / 20) if value >= 10 else 0
    cut_off = step if step != 1 and value >= 100 * step else 0  # 66.6 for 66.67
    return value - slack, value + max(slack, cut_off * 0.99)
