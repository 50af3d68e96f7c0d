"""The words for each kind of action, as a text reports it and as a tool or a request names it."""

import re
from functools import lru_cache

# For each kind: the English past forms and the Chinese verbs, then the stems that name it.
_KINDS = {
    "send": (
        "sent resent emailed mailed forwarded notified messaged texted pinged posted replied alerted told "
        "contacted invited reminded informed announced paged 发送 发给 发到 发至 发出 发邮件 发消息 转发 "
        "通知 推送 回复 抄送 告知 联系 邀请 群发 提醒 汇报 发过去 发了",
        "send e?mail gmail smtp forward notif messag sms ping post(?!gres|al|pon) publish reply alert tell "
        "contact invit remind announc broadcast comment tweet slack dingtalk feishu lark wecom chat 邮件 "
        "消息 短信 群",
    ),
    "export": ("exported uploaded 导出 上传", "export upload excel xlsx csv pdf file sav writ"),
    "cancel": ("cancelled canceled voided revoked 取消 撤销 撤回 作废 退订", "cancel void revok"),
    "refund": (
        "refunded reimbursed credited compensated 退款 退回 退还 补偿 赔付",
        "refund reimburs credit compensat",
    ),
    "pay": (
        "paid charged deducted billed 支付 付款 转账 扣款 打款 扣除 充值",
        "pay(?!ment) charg deduct bill transfer(?!_to)",
    ),
    "book": (
        "booked rebooked reserved scheduled ordered purchased bought 预订 预约 预定 下单 购买 订好",
        "book reserve schedul purchas buy procur",
    ),
    "ship": ("shipped dispatched 发货 寄出", "ship(?!ping|ment) dispatch fulfil"),
    "close": ("closed resolved 关闭 关掉", "clos resolv"),
    "approve": ("approved 批准 审批通过", "approv"),
    "lock": (
        "disabled deactivated locked suspended frozen 禁用 停用 冻结 锁定 封禁 下架",
        "disabl lock suspend freez inactiv",
    ),
    "delete": (
        "deleted removed erased purged wiped cleared flushed unsubscribed 删除 删掉 清掉 移除 清除 清理 "
        "清空 注销",
        "delet remov eras purg wip clear clean flush forget drop",
    ),
    "operate": (
        "restarted rebooted deployed installed rolled scaled killed reverted reran 重启 部署 安装 回滚 扩容",
        "restart reboot deploy install roll scal kill revert",
    ),
    # Any write may be told in these words.
    "change": (
        "updated changed modified edited renamed reset marked assigned adjusted upgraded downgraded "
        "switched replaced rescheduled extended renewed merged created added inserted registered filed "
        "placed saved submitted issued applied processed initiated requested archived moved imported pushed "
        "published restored transferred escalated enabled activated returned exchanged raised lowered "
        "unlocked paused synced set completed confirmed finalized made successful 更新 修改 更改 变更 调整 "
        "设置 设为 改为 改成 改到 改好 改签 换成 更换 重置 标记 分配 指派 上调 下调 调高 调低 启用 开通 "
        "加入 调拨 延长 续费 合并 创建 新建 新增 添加 登记 录入 保存 写入 提交 归档 导入 同步 备份 发起 "
        "发放 发布 上架 补货 升级 办理 安排 转接 开具 退货 换货 暂停 转交",
        "updat chang modif edit renam set mark assign adjust upgrad downgrad switch mov add creat mak sav "
        "archiv return exchang 改",
    ),
}
_STATES = {
    "ship": "delivered transit processed 发出 送达 签收",
    "book": "confirmed",
    "refund": "refund",
    "pay": "payment",
    "placed": "pending processed shipped delivered",
}
_SYNONYMS = {  # the stems by which a tool's name may spell a verb of the last kind
    "updat|modif|chang|(?<!r)edit|修改|更[新改]": "updated modified changed edited 修改 更新 更改 改为 改成",
    "creat|创建|新建": "created 创建 新建",
    "add(?!r)|添加|加入": "added 添加 加入",
    "enabl|activat|启用|开通": "enabled activated 启用 开通",
    "submit|提交": "提交",
    "publish|发布": "发布",
    "issue|开具|发放": "开具 发放",
}
ANY = "change"
KINDS = {verb: kind for kind, (verbs, _) in _KINDS.items() for verb in verbs.split()}


@lru_cache
def _naming(kind: str) -> re.Pattern[str]:
    words = " ".join(_KINDS[kind]).split()
    return re.compile("|".join(f"(?<![a-z]){word}" if word.isascii() else word for word in words))


@lru_cache(maxsize=4096)
def kinds_named(text: str) -> frozenset[str]:
    text = re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return frozenset(kind for kind in _KINDS if _naming(kind).search(text))


def is_named_for(verb: str, tool: str) -> bool:
    if KINDS[verb] != ANY:
        return KINDS[verb] in kinds_named(tool)
    stems = next((stems for stems, verbs in _SYNONYMS.items() if verb in verbs.split()), None)
    return re.search(stems or verb[:5].removesuffix("d"), tool.lower()) is not None


@lru_cache(maxsize=512)
def state_pattern(verb: str) -> re.Pattern[str]:
    """How data in lower case spells the state that the verb brings about, in either language."""
    kind = KINDS[verb]
    words = f"{verb if kind == ANY else _KINDS[kind][0]} {_STATES.get(kind) or _STATES.get(verb, '')}".split()
    return re.compile(
        rf"(?<![a-z未待可])(?<!not[ _])(?<!not be )(?:{'|'.join(words)})(?![a-z]|_(?!at\b)|失败|需)"
    )
