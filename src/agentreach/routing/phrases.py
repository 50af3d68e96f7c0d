"""Everyday ways of asking, with the words that tool descriptions use for them.

Small models go by a sentence's nouns. They miss that "is it sold out?" is about inventory.
"""

import re

_CHINESE = {
    "[有没缺断现无]货|[卖售][完光罄]|存货|[还只]剩[多几]": "库存 stock inventory",
    "(?<![有剩下了])多少钱|什么价|啥价|怎么卖|贵不贵|贵吗": "价格 price",
    "到哪(?:里|儿)?了|发货了[吗没]": "物流 shipment tracking",
    "(?:什么时候|啥时候|几天|多久)能?[送寄]?到(?![期账])": "物流 delivery",
    "退钱|钱退": "退款 refund",
    "(?:还有|还剩|剩下)多少钱": "余额 balance",
    "卖了多少|卖得(?:怎么样|如何|最?好)|好不好卖": "销量 sales",
    "[赚亏]了多少|赚不赚": "利润 profit",
    "便宜点|打折|有活动吗": "优惠 discount",
    "下雨|下雪|带伞|冷不冷|热不热|多少度": "天气 weather",
    "几点了|今天几号|今天星期几": "当前时间 current time",
    "有空吗|有没有空|有什么安排": "日程 calendar",
    "怎么走|怎么去": "路线 directions",
    "怎么说": "翻译 translate",
    "别忘了|记得叫我|叫醒我": "提醒 reminder",
    "登不上|登录不了": "登录 账号 login account",
}
_ENGLISH = {
    "(?:in|out of) stock|sold out|(?:any|many|units) left": "stock inventory",
    "how much (?:is|are)|how much (?:does|do|will) [^.?]{1,40} cost": "price",
    "where(?: is|'s) my (?:order|package|parcel)": "shipment tracking",
    "money back": "refund",
    "need an umbrella|going to (?:rain|snow)|will it (?:rain|snow)": "weather",
    "am i (?:free|busy)": "calendar",
    "how do i get to": "directions",
    "how do you say": "translate",
    "remember to|forget to": "reminder todo",
}
_PHRASES = [
    *((re.compile(phrase), words) for phrase, words in _CHINESE.items()),
    *((re.compile(rf"\b(?:{phrase})\b", re.IGNORECASE), words) for phrase, words in _ENGLISH.items()),
]


def spelled_out(part: str) -> str:
    added = [words for phrase, words in _PHRASES if phrase.search(part)]
    return f"{' '.join(added)}: {part}" if added else part
