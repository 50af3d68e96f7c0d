"""The intent class of a request, and the class of a tool."""

import re
from collections.abc import Sequence

from agentreach.search.words import name_words
from agentreach.toolkit.tools import Tool

ANALYSIS, ACTION, LOOKUP = "analysis", "action", "lookup"

_WORDING = re.compile(
    r"(?P<analysis>\b(?:analy[sz]\w+|compar\w+|calculat\w+|compute|estimate|evaluate|assess|predict|summari[sz]e"
    r"|aggregate|trends?|statistics|why)\b|分析|统计|对比|比较|计算|评估|预测|汇总|总结|趋势|为什么)"
    r"|(?P<action>\b(?:create|add|send|update|change|set|delete|remove|cancel|book|reserve|buy|pay|refund|transfer"
    r"|notify|export|upload|save|write|mark|approve|start|stop|restart|run|execute|deploy)\b"
    r"|创建|新建|添加|发送|发给|发邮件|更新|修改|设置|删除|取消|预订|购买|支付|退款|转账|通知|导出|上传|保存|标记|重启|执行)"
    r"|(?P<lookup>\b(?:get|find|search|list|show|fetch|retrieve|read|query|check|look|what|when|where|who|which|how)\b"
    r"|查|搜索|获取|列出|读取|看看|多少|哪|什么|有没有)",
    re.IGNORECASE,
)


def worded_as(text: str) -> str | None:
    """The first telling word decides: "check the refund" is a lookup, and "refund the check" an action."""
    match = _WORDING.search(text)
    return match.lastgroup if match else None


def class_of(tool: Tool) -> str:
    if tool.category:
        return tool.category
    wording = worded_as(f"{name_words(tool.name)} {tool.description[:200]}")
    if tool.risk == "L0":
        return ANALYSIS if wording == ANALYSIS else LOOKUP
    # L2 is also what a tool gets when nobody declared its risk, so its wording counts for more.
    return ACTION if tool.risk == "L1" else wording or ACTION


def intent_of(part: str, candidates: Sequence[Tool]) -> str:
    """The user's category that the part names, or else that of its best candidate, or a built-in class."""
    categories = [tool.category for tool in candidates if tool.category not in ("", ANALYSIS, ACTION, LOOKUP)]
    for category in categories:
        if re.search(rf"(?<![a-z]){re.escape(category)}s?(?![a-z])", part, re.IGNORECASE):
            return category
    if categories and candidates[0].category == categories[0]:
        return categories[0]
    return worded_as(part) or LOOKUP
