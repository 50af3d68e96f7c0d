"""What the words of a name or a description say, in English and Chinese."""

import re
from collections.abc import Collection

_VERBS = frozenset(
    """
    accept acknowledge activate add adjust aggregate alert allocate analyse analyze annotate answer append
    apply approve archive ask assess assign attach audit authenticate authorise authorize back backup ban
    begin bind block book broadcast browse build buy calc calculate call cancel capture change charge check
    choose classify clean clear click clone close collect combine comment commit compare compile complete
    compose compress compute configure confirm connect convert copy correct count crawl create crop
    deactivate debug decline decode decompress decrypt deduplicate define delegate delete deliver deny
    deploy deposit describe design destroy detach detect determine diagnose diff disable discover dismiss
    dispatch display do download draft draw drop dump echo edit email embed enable encode encrypt end
    enqueue enrich enrol enroll ensure enter escalate estimate evaluate exchange exec execute expand explain
    explore export extend extract fetch fill filter find finish fix flag flush follow forecast forget fork
    format forward freeze generate geocode get give go grant group handle hash hide identify illustrate
    import increase decrease ingest init initialise initialize initiate insert inspect install invite invoke
    issue join kill launch leave like link lint list load locate lock log login logout look lookup make
    manage map mark match measure merge migrate modify monitor move multiply mute navigate normalise
    normalize notify obtain open optimise optimize organise organize overwrite parse patch pause pay perform
    pick pin ping place plan play plot poll post predict prepare press preview print process produce promote
    propose provide provision prune publish pull purchase purge push put query rank rate read rebuild reboot
    recall receive recognise recognize recommend reconcile record recover redeem reduce refresh refund
    register reject release reload remember remind remove rename render renew reopen reorder repair replace
    reply report request reschedule research reserve reset resize resolve respond restart restock restore
    resume retrieve retry return reverse revert review revoke rewrite roll rollback rotate route run sample
    save scale scan schedule scrape scroll search select sell send set settle share ship show shut sign
    simulate skip solve sort speak split start stop store stream submit subscribe subtract suggest sum
    summarise summarize suspend switch sync synchronise synchronize tag take tell terminate test toggle
    trace track train transcribe transfer transform translate trigger trim truncate try turn type unassign
    unblock undo uninstall unlink unlock unsubscribe unzip update upgrade upload upsert use validate verify
    view visit visualise visualize void vote wait watch withdraw write zip
    """.split()  # noqa: SIM905
)
_CHINESE_VERB = re.compile(
    "(批量|自动|重新)?(查|搜|找|取|读|写|发|删|改|加|算|看|退|获取|检索|检查|列出|列举|创建|新建|新增|添加|增加|建立|生成"
    "|更新|修改|编辑|调整|设置|配置|移除|移动|清除|清空|清理|撤销|撤回|推送|通知|提醒|回复|转发|导出|导入|上传|下载|保存|备份"
    "|恢复|复制|同步|计算|统计|汇总|总结|分析|比较|对比|评估|预测|翻译|转换|转账|解析|识别|提取|提交|审批|审核|批准|拒绝|确认"
    "|验证|校验|执行|运行|调用|启动|停止|重启|暂停|启用|禁用|停用|开启|打开|关闭|部署|预订|预约|订阅|下单|购买|支付|登录|登记"
    "|注册|申请|分配|标记|合并|拆分|压缩|解压|筛选|过滤|排序|推荐|显示|播放|打印|绘制|监控|跟踪|追踪|处理|安排|绑定|解绑|补货)"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\x00-\x7f]+")
_SENTENCE_END = re.compile(r"(?<=[.;!?])\s|[。；！？\n]|[,，](?= ?(?:but |not |不|而|但))")

_WHEN_NOT = re.compile(
    r"(?<!you do )(?<!you )\b(?:not|never|don't|doesn't|cannot|can't|won't|avoid|instead|unless"
    r"|nothing|only (?:for|when|if))\b"
    r"|不(?:要|用|能|会|可|应|得|适|支持|包|含|查|返回|负责|处理|提供|做|是)|勿|禁止|无法|而非|避免|别用|[仅只](?:用于|适用|限|在)|[请改]用",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"\b(?:not|never|don't|avoid) (?:to )?(?:be )?(?:us|call|for|when|if|meant|good)"
    r"|不[要用适应可]|勿|禁止|避免|别用",
    re.IGNORECASE,
)
_WHEN = re.compile(
    r"\b(?:when|whenever|if (?:the user|you|asked|someone)|(?:use[ds]?|useful|call|good|best|meant)"
    r"(?: it| this| this tool)?(?: only)? (?:for|to|if|before|after|once))\b"
    r"|用于|用来|适用|适合|何时|场景|如果|时(?:[，,]|再|才|请|可|应)?(?:使用|调用|用)|(?:当|在|需要).{1,60}时",
    re.IGNORECASE,
)

_EXAMPLES = re.compile(
    r"\b(?:e\.g|such as|for example|like|etc)\b|例如|比如|如[:：]|等|\.\.\.|…", re.IGNORECASE
)
_CHOICES = re.compile(
    r"\b(?:one of|either \w+ or|(?:allowed|valid|possible|supported) (?:values|options)|options? ?(?::|are))"
    r"|可选值|可选[:：]|取值(?!范围)|枚举|之一|只能[是为]"
    r"""|["'`“「][^"'`”」\n]{1,30}["'`”」],? ?(?:or|或者?|[,，、/|]) ?["'`“「]"""
    r"|\w ?\| ?\w|\w, [\w-]{1,20},? or [\w-]{1,20}(?:[.)]|$)|[:：] ?[\w-]{1,20}(?: or |或者?|、|/)[\w-]"
    r"|、\w{1,8}或",
    re.IGNORECASE,
)
_CLOSED_SETS = ("status", "mode", "priority", "severity", "direction", "type", "kind", "level", "gender")
_CHINESE_CLOSED_SETS = ("状态", "模式", "优先级", "类型", "级别", "等级", "方向", "性别")


def starts_with_verb(name: str, namespaces: Collection[str]) -> bool:
    """A namespace may come first: one of those given, or whatever ends in a dot, colon or slash."""
    bare = [name, re.split(r"[.:/]|__", name)[-1]]
    bare += [name.removeprefix(prefix) for prefix in namespaces if prefix]
    firsts = [word[0].lower() for word in map(_WORD.search, bare) if word]
    return any(first in _VERBS or _CHINESE_VERB.match(first) for first in firsts)


def says_when(description: str) -> bool:
    return any(_WHEN.search(part) and not _NEGATION.search(part) for part in _SENTENCE_END.split(description))


def says_when_not(description: str) -> bool:
    return bool(_WHEN_NOT.search(description))


def names_a_choice(name: str, description: str) -> bool:
    """Whether a text parameter seems to take one of a few values."""
    last_word = "".join(_WORD.findall(name)[-1:]).lower()
    if last_word in _CLOSED_SETS or last_word.endswith(_CHINESE_CLOSED_SETS):
        return True
    return bool(_CHOICES.search(description)) and not _EXAMPLES.search(description)
