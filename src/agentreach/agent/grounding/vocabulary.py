"""The words for numbers and actions, and a quick look at whether an answer uses any."""

import re
from functools import cache

from msgspec import Struct


def words(text: str) -> list[str]:
    return text.split()


NUMBER_WORDS = {
    **dict(
        zip(
            words(
                "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
                "fifteen sixteen seventeen eighteen nineteen"
            ),
            range(20),
            strict=True,
        )
    ),
    **dict(
        zip(words("twenty thirty forty fifty sixty seventy eighty ninety"), range(20, 100, 10), strict=True)
    ),
}
FILE_TYPES = words(
    "xlsx xls csv tsv pdf docx doc pptx txt md json jsonl xml yaml yml toml html log zip gz tgz tar "
    "png jpg jpeg gif svg mp4 parquet sql db bak eml"
)


class Deed(Struct, frozen=True):
    """One kind of action: its English past forms, its Chinese verbs, and the words of tools that do it."""

    past: str
    chinese: str
    tools: str


DEEDS = {
    "send": Deed(
        "sent resent emailed mailed forwarded notified messaged texted pinged posted published shared "
        "replied responded alerted informed told contacted invited reminded delivered announced "
        "paged dmed tweeted broadcast circulated distributed transmitted faxed phoned commented relayed",
        "发送 发给 发到 发往 发至 发出 发邮件 发消息 寄出 寄给 转发 通知 推送 发布 分享 回复 抄送 告知 "
        "联系 邀请 提醒 群发 重发 补发 转告 转交 汇报 上报 反馈给 催促 告诉 送达 发",
        "send resend email mail smtp forward notify notification message sms ping post publish share reply "
        "alert tell contact invite remind announce comment slack dingtalk feishu lark wecom chat let",
    ),
    "export": Deed(
        "exported downloaded compressed zipped",
        "导出 下载 压缩 打包",
        "export download compress zip excel xlsx csv pdf file render dump",
    ),
    "create": Deed(
        "created added inserted generated registered booked scheduled reserved filed opened placed ordered "
        "logged purchased bought enrolled subscribed provisioned appended",
        "创建 新建 新增 添加 插入 生成 注册 登记 录入 预订 预约 预定 安排 下单 建立 "
        "购买 采购 开具 报名 加入 订 建 加",
        "create add insert new register book schedule reserve open place make buy upsert",
    ),
    "change": Deed(
        "updated changed modified edited renamed set reset marked assigned reassigned adjusted raised "
        "lowered increased decreased reduced bumped cancelled canceled closed reopened resolved approved "
        "rejected enabled disabled activated deactivated locked unlocked blocked suspended paused granted "
        "revoked rescheduled escalated shipped merged fixed corrected replaced restocked switched turned "
        "extended renewed postponed banned muted tagged flagged labelled labeled configured patched accepted "
        "declined signed linked froze frozen",
        "更新 修改 更改 变更 调整 设置 设为 设定 改为 改成 改到 换成 换到 更换 "
        "重命名 重置 标记 分配 指派 上调 下调 调高 调低 "
        "取消 关闭 关掉 批准 驳回 启用 禁用 停用 开通 开启 锁定 解锁 冻结 暂停 撤销 撤回 发货 合并 修复 "
        "替换 补货 上架 下架 延长 续费 推迟 封禁 拉黑 配置 绑定 解绑 签署 审批 转派 改",
        "update change modify edit rename set reset mark assign adjust raise lower bump cancel close resolve "
        "approve reject enable disable lock block suspend pause grant revoke ship merge fix patch upsert",
    ),
    "delete": Deed(
        "deleted removed erased purged wiped cleared dropped unsubscribed trashed discarded truncated "
        "flushed pruned evicted destroyed",
        "删除 删掉 清掉 去掉 移除 清除 清理 清空 注销 作废 销毁 删",
        "delete remove erase purge wipe clear clean cleanup drop forget truncate flush prune evict destroy",
    ),
    "pay": Deed(
        "paid refunded charged transferred credited reimbursed debited deducted billed compensated waived",
        "支付 付款 退款 转账 扣款 打款 充值 扣除 扣费 补偿 赔付 返还 退",
        "pay refund charge transfer credit reimburse payment debit deduct bill",
    ),
    "operate": Deed(
        "restarted rebooted deployed redeployed installed upgraded rolled scaled killed terminated "
        "ran reran reverted launched migrated uninstalled",
        "重启 部署 安装 升级 回滚 扩容 上线 下线 迁移 卸载 重跑",
        "restart reboot deploy install upgrade rollback scale kill",
    ),
    # Any write may be told in these words.
    "any": Deed(
        "saved stored wrote written uploaded submitted issued applied processed archived moved copied "
        "imported synced pushed committed recorded restored triggered backed requested",
        "保存 写入 存入 上传 提交 归档 移动 复制 导入 同步 备份 恢复 发起",
        "",
    ),
}
# "On its way", "went through", "gone out", "let them know", "did send", "managed to send".
IDIOMS = words("way through out know did managed asked reached")

_WORDS_ONLY = bytes(byte if chr(byte).isalnum() and byte < 128 else 32 for byte in range(256))
_FIGURE_WORDS = frozenset(word.encode() for word in [*NUMBER_WORDS, *FILE_TYPES, "hundred", "thousand"])
_CLAIM_WORDS = frozenset(
    word.encode() for word in IDIOMS + [word for deed in DEEDS.values() for word in words(deed.past)]
)


def ascii_words(text: str) -> list[bytes]:
    """The runs of letters and digits, in lower case."""
    return text.encode(errors="replace").lower().translate(_WORDS_ONLY).split()


def screen(text: str) -> tuple[bool, bool]:
    """Whether the text may hold a figure or id, and whether it may claim an action."""
    found = ascii_words(text)
    states = "@" in text or "://" in text or not _FIGURE_WORDS.isdisjoint(found)
    states = states or (bool(found) and not b"".join(found).isalpha())
    claims = not _CLAIM_WORDS.isdisjoint(found)
    if text.isascii():
        return states, claims
    numeral, finished = _chinese_signs()
    return states or bool(numeral.search(text)), claims or bool(finished.search(text))


@cache
def _chinese_signs() -> tuple[re.Pattern[str], re.Pattern[str]]:
    return re.compile("[０-９二两三四五六七八九十]|一[百千万亿成折点]|分之"), re.compile(
        "[已了]|成功|完[成毕]"
    )
