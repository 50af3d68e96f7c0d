"""Everyday ways of asking, with the words that tool descriptions use for them.

Small models go by a sentence's nouns. They miss that "is it sold out?" is about inventory.
"""

import re

_STOCK = "stock inventory availability"
_CHINESE = {
    "[有没缺断现无]货|[卖售][完光罄]|存货|[还只]剩[多几]": f"库存 {_STOCK}",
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
    "(?:in|out of) stock|sold out|(?:any|many|units) left": _STOCK,
    "how much (?:is|are)|how much (?:does|do|will) [^.?]{1,40} cost": "price",
    "where(?: is|'s) my (?:order|package|parcel)": "shipment tracking",
    "money back": "refund",
    "need an umbrella|going to (?:rain|snow)|will it (?:rain|snow)": "weather",
    "am i (?:free|busy)": "calendar",
    "how do i get to": "directions",
    "how do you say": "translate",
    "remember to|forget to": "reminder todo",
    # Tools that can do anything describe nothing in particular.
    "who (?:is|was|won)|google (?:it|for)|look up online": "web search",
    r"[a-z] drive|[a-z]:[\\/]\w+|\w+\.exe|\w+ --[a-z]+|(?:docker|git|kubectl|pip|npm) \w+": "execute command",
}
_PHRASES = [
    *((re.compile(phrase), words) for phrase, words in _CHINESE.items()),
    *((re.compile(rf"\b(?:{phrase})\b", re.IGNORECASE), words) for phrase, words in _ENGLISH.items()),
]
# In "is this product sold out?" the subject says nothing, yet it would lead to a tool for product details.
_EMPTY_SUBJECT = re.compile(
    r"(?:[这那][个款件种些]?|该)(?:商品|产品|东西)|\bth(?:is|at|e) (?:product|item)\b", re.IGNORECASE
)
# Tools are often described in English and asked for in Chinese. These carry over even with no model.
_GLOSSARY = """
    查:query 搜:search 找:find 获取:get 列出:list 读:read
    写:write 保存:save 创建:create 新建:create 添加:add 更新:update
    修改:update 删:delete 取消:cancel 发送:send 发给:send 通知:notify
    导出:export 导入:import 上传:upload 下载:download 生成:generate 计算:calculate
    分析:analyze 统计:statistics 预测:predict 推荐:recommend 翻译:translate 转换:convert
    运行:run 执行:execute 重启:restart 部署:deploy 预订:book 支付:payment
    退款:refund 转账:transfer 审批:approve 提醒:reminder 订单:order 库存:stock
    库存:inventory 商品:product 产品:product 价格:price 客户:customer 用户:user
    员工:employee 供应商:supplier 销售:sales 销量:sales 发票:invoice 账户:account
    余额:balance 合同:contract 物流:shipment 快递:shipment 工单:ticket 邮件:email
    短信:sms 消息:message 会议:meeting 日程:calendar 任务:task 文件:file
    目录:directory 文档:document 表格:table 报表:report 报告:report 图表:chart
    图片:image 数据库:database 网页:web 日志:log 服务器:server 命令:command
    天气:weather 新闻:news 航班:flight 酒店:hotel 汇率:currency
"""
_TRANSLATIONS = [entry.split(":") for entry in _GLOSSARY.split()]


def spelled_out(part: str) -> tuple[str, str]:
    """The part as it should be read, and further keywords for it."""
    if meant := " ".join(words for phrase, words in _PHRASES if phrase.search(part)):
        asked = _EMPTY_SUBJECT.sub("", part) if _STOCK in meant else part
        return f"{meant}: {asked}", meant  # twice, to outweigh the nouns
    return part, " ".join(dict.fromkeys(english for chinese, english in _TRANSLATIONS if chinese in part))
