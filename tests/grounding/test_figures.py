import json
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.grounding.check import check_answer
from agentreach.grounding.numerals import NUMBER, read_number
from agentreach.grounding.verdict import Source
from benchmarks.answers.cases import record_of

ORDERS = [
    {"id": 1041, "status": "shipped", "qty": 4, "price": "19.99"},
    {"id": 1042, "status": "shipped", "qty": 12, "price": "7.50"},
    {"id": 1043, "status": "open", "qty": 1, "price": "249.00"},
]


shown = json.dumps


def check(text, *results, unseen=None, **more):
    record = record_of({"results": results, **more})
    return check_answer(text, replace(record, unseen={"$r9": lambda: unseen} if unseen else {}))


def flagged(text, *results, **more):
    return [item.text for item in check(text, *results, **more).unverified]


@pytest.fixture(scope="module")
def large():
    draw = random.Random(7)
    rows = [
        {"id": 100000 + n, "sku": f"K-{n}", "amount": draw.randint(100, 99999) / 100} for n in range(20000)
    ]
    rows[15000]["amount"] = 7654321.5
    lines = [json.dumps(row) + "\n" for row in rows]
    chunks = ["".join(lines[:10000]), "".join(lines[10000:])]
    return rows, chunks


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[
            (text, 54320)
            for text in ("54,320", "54.3k", "5.43万", "５４，３２０", "五万四千三百二十", "5万4千")
        ],
        *[(text, 54320) for text in ("五万四", "5万多", "about 50,000", "fifty-four thousand", "¥54,320.00")],
        ("1.28亿", 128_400_000),
        ("一百零五元", 105),
        ("百分之十二点五", 0.125),
        ("12.5%", 12.5),
        ("三成", 0.31),
        ("八五折", 0.85),
        ("8折", 0.2),
        ("-$1,200", -1200),
        ("$129.99", 12999),
        ("1.5 s", 1500),
        ("2 MB", 2_097_152),
        ("March 2nd, 2026", "2026-03-02"),
        ("三月二日下午两点半", "2026-03-02T14:30:00Z"),
        ("02/03/2026", "2026-03-02"),
        ("2026-03-02", 1772461800),
        ("so-1042", "see SO-1042."),
        ("报告在华东订单.xlsx", "/out/华东订单.xlsx"),
        ("(415) 555-0134", "+1 415-555-0134"),
    ],
)
def test_other_spellings_of_a_value_are_supported_by_it_alone(written, value):
    assert flagged(written, shown({"value": value})) == []
    assert flagged(written, shown({"value": "nothing"}))


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("54,230", 54320),
        ("543万", 54320),
        ("-1,200", 1200),
        ("14 orders", "2026-03-14"),
        ("SO-104", "SO-1042"),
        ("ops@example.com", "devops@example.com"),
        ("March 2, 2025", "2026-03-02"),
        ("9007199254740993", 9007199254740992),
    ],
)
def test_a_near_miss_is_unverified(written, value):
    assert flagged(written, shown({"profit": value}))


@given(st.integers(10_000, 10**11))
def test_any_amount_is_recognised_grouped_and_in_wan(amount):
    assert flagged(f"{amount:,} 或 {amount / 10_000:.2f}万", shown({"total": amount})) == []


@given(st.text("0123456789.,eE-kM 零一两五十百千万亿点多", max_size=30))
def test_whatever_looks_like_a_number_can_be_read(text):
    assert all(read_number(found[0])[0] >= 0 for found in NUMBER.finditer(text))


PIECES = [
    *'0 1 12 99 1e99 . , - / : % $ ` ``` | " { } [ ] May pm sent I'.split(" "),  # noqa: SIM905
    *("月", "日", "点", "万", "折", "成", "分之", "十", "两", "已", "发送"),
    *(" ", "\n", ".csv", "@a.com", "http://", "\0", "٣", "İ", "2026"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["a", "{b}", "rate"]), inner),
)


@given(texts, texts, values)
def test_any_answer_and_evidence_get_a_verdict_with_true_spans(text, raw, value):
    text += " 7 rows, 3.5% or 81.25"
    verdict = check(
        text,
        shown(value),
        raw,
        request=raw,
        unseen=[raw],
        actions=[["send", "", True, shown({"a": value}), raw]],
    )
    assert all(text[item.start : item.end] == item.text for item in verdict.unverified)
    assert verdict.marked().replace(" [unverified]", "").replace("【未核实】", "") == text


def test_sources_name_the_holders_and_the_way():
    result = shown({"now": 54320, "before": 48500})
    assert check("54.3k against 48,500, up 5,820", result).sources[0::2] == (
        Source("54.3k", ("$r1",), "rounded"),
        Source("5,820", ("$r1",), "54320 - 48500"),
    )
    assert check("48,500", result, instructions="Aim: 48500").sources == (
        Source("48,500", ("$r1", "memory"), "exact"),
    )


def test_a_label_written_by_the_model_proves_nothing():
    assert flagged("Revenue was 61,200 [source: $r1]", shown({"revenue": 54320})) == ["61,200"]


@pytest.mark.parametrize("text", ["There are 3 orders", "2 orders shipped (67%)", "17 units", "共418.96元"])
def test_counts_and_totals_of_a_shown_table_are_supported(text):
    assert flagged(text, shown(ORDERS)) == []
    assert flagged(text, "\n".join(map(json.dumps, ORDERS))) == []


def test_a_cell_that_counts_something_else_is_no_count_of_rows():
    assert flagged("There are 4 orders", shown(ORDERS)) == ["4"]


def test_a_column_of_a_text_table_can_be_totalled():
    assert flagged("In all 1,530.", shown("city,sales\nA,100\nB,200\nC,1230")) == []


def test_the_total_of_sample_rows_does_not_pass_for_the_table():
    summary = {"rows": 20000, "first_rows": [["a", 110.5], ["b", 270.25], ["c", 935.1]]}
    assert flagged("20,000 rows total 1,315.85", shown(summary)) == ["1,315.85"]


def test_arithmetic_on_a_table_vouches_for_few_random_figures():
    draw = random.Random(3)
    table = shown([{"qty": draw.randint(1, 40), "amount": draw.randint(100, 90000) / 100} for _ in range(30)])
    assert sum(not flagged(f"It is {draw.randint(1000, 20000):,}.", table) for _ in range(100)) <= 5


@pytest.mark.parametrize(
    "text",
    [
        "All 10 steps finished",
        "1. First\n2. Second\n\nSee $r12 and step 4, the 3rd option.",
        "```sql\nSELECT 1 FROM t LIMIT 500\n```",
        "| # | name |\n|---|---|\n| 1 | a |\n| 2 | b |",
        "第三点，千万不要用 UTF-8 以外的编码，万一出错十分麻烦。",
        "I suggest ordering 200 more.",
    ],
)
def test_what_states_no_fact_needs_no_support(text):
    assert flagged(text) == []


def test_data_in_a_code_block_is_checked():
    assert flagged('```json\n{"total": 512}\n```') == ["512"]


def test_a_large_result_supports_ids_rare_figures_and_the_cells_of_a_named_row(large):
    rows, evidence = large
    assert flagged(f"K-19000 costs {rows[19000]['amount']}; the top is 7,654,321.50.", unseen=evidence) == []
    assert flagged("See K-20001 and order 120001.", unseen=evidence) == ["K-20001", "120001"]


def test_a_large_result_does_not_support_whatever_it_happens_to_hold(large):
    draw = random.Random(1)
    guesses = [f"{draw.randint(100, 99999) / 100:.2f}" for _ in range(60)] + ["104,567", "512", "77"]
    assert sum(not flagged(f"The total is {guess}.", unseen=large[1]) for guess in guesses) <= 4


def test_a_large_result_gives_no_operands():
    assert flagged("It is 4,690.", unseen=['{"a":1234,"b":3456}']) == ["4,690"]


def test_marks_stand_in_place_and_in_the_language_of_the_answer():
    assert check("Sales were $900 in all.").marked() == "Sales were $900 [unverified] in all."
    assert check("增长了１２％。").marked() == "增长了１２％【未核实】。"
    assert check("[it](https://example.com/a)").marked().endswith("/a) [unverified]")


def test_feedback_names_what_lacks_support_and_stays_short():
    feedback = check("I sent " + " and ".join(map(str, range(500, 900)))).feedback()
    assert '"500"' in feedback
    assert '"sent"' in feedback
    assert len(feedback) < 600
    assert check("ok").feedback() == ""


@pytest.mark.parametrize(
    ("text", "results"),
    [
        ("112.5 left: 125 + 3.5 - 11 - 5", [{"a": 125, "b": 3.5, "c": 11, "d": 5, "who": "ops"}]),
        ("Stock will be 114.", [[{"sku": "A", "stock": 14}], [{"sku": "A", "qty": 100}]]),
        ("27 of 29 worked.", [{"succeeded": 27, "failed": ["A", "B"]}]),
        ("The fee is €7,200.", ["The fee is 15% of EUR 48,000."]),
        ("It runs for 3 years.", [{"months": 36}]),
        ("It took about 1.5 minutes.", [{"seconds": 94}]),
        ("Rated 4.85/5.", [{"rating": 4.85}]),
    ],
)
def test_everyday_reckoning_raises_no_alarm(text, results):
    assert flagged(text, *(shown(result) for result in results)) == []
    assert flagged(text, shown("nothing"))


@pytest.mark.parametrize(
    ("text", "more"),
    [
        (
            "The certificate is for $150 in total.",
            {"instructions": "Offer $50 each.", "request": "We are 3."},
        ),
        ("Order 288 of them.", {"instructions": "Add 14 days.", "results": ['{"daily":12,"lead_days":10}']}),
        ("The difference is $26.21.", {"earlier": [{"answer": "Yours was $138.07, the new is $164.28."}]}),
        ("Flight HAT271 for two costs $348.", {"results": ['[{"no":"HAT271","prices":{"economy":174}}]']}),
        (
            "See you on March 10, 2026.",
            {"instructions": "Now: Monday 2026-03-09 10:00", "request": "Tomorrow."},
        ),
        (
            "华东同比增长18.4%。",
            {"results": ["区域,去年(万元),今年(万元)\n华东,1250.4,1480.2\n华南,980,1035.5"]},
        ),
    ],
)
def test_operands_may_be_left_unsaid(text, more):
    assert check_answer(text, record_of(more)).unverified == ()
    assert flagged(text)


@pytest.mark.parametrize(
    "echo", ["ok", '{"value": 77123}', '{"sent": "SO-7731 made 77123"}', "Saved 77,123 for SO-7731"]
)
def test_a_writes_arguments_and_their_echo_are_no_evidence(echo):
    write = ["post", "", True, '{"text": "SO-7731 made 77,123", "value": 77123}', echo]
    assert flagged("SO-7731 made 77,123.", actions=[write]) == ["SO-7731", "77,123"]


def test_a_result_with_figures_of_its_own_vouches_for_a_value_that_was_set_but_not_for_a_text():
    arguments = '{"bid": 7.35, "note": "Sales were 77,123"}'
    write = ["set_bid", "", True, arguments, '{"before": 1.5, "after": 7.35, "note": "Sales were 77,123"}']
    assert flagged("The bid is 7.35, and sales were 77,123.", actions=[write]) == ["77,123"]


def test_a_write_makes_true_the_name_and_the_time_that_it_gave():
    write = [
        "save",
        "",
        True,
        '{"filename": "q1_2026.csv", "at": "2026-05-04T15:00"}',
        '{"file": "q1_2026.csv"}',
    ]
    assert flagged("It is q1_2026.csv, due May 4 at 3 pm.", actions=[write]) == []


def test_a_text_whose_only_number_is_no_percent_supports_no_share():
    assert flagged("It rose 40%.", shown("Tax is 0%.")) == ["40%"]


SHOP = [
    shown({"cards": {"gift": {"balance": 63.0}, "visa": {"last_four": "8902"}}}),
    shown({"items": [{"name": "Desk Lamp", "price": 143.27}, {"name": "Bottle", "price": 48.63}]}),
    shown([{"price": 143.27}, {"price": 157.84}, {"price": 135.12}]),
    shown([{"price": 48.63}, {"price": 54.2}, {"price": 45.09}]),
]


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("The total price difference is {}.", "$20.14", "$21.14"),
        ("That leaves {} on your gift card.", "$42.86", "$44.86"),
        ("After the refund of $191.90 your balance is {}.", "$254.90", "$264.90"),
    ],
)
def test_exchanges_and_balances_need_no_stated_operands(text, right, wrong):
    assert flagged(text.format(right), *SHOP) == []
    assert flagged(text.format(wrong), *SHOP) == [wrong]


def test_a_discount_in_the_instructions_is_a_share():
    assert flagged("折后每把817元。", '{"unit_price":860}', instructions="满30件打九五折。") == []


def test_a_count_is_not_the_rounding_of_some_product():
    assert flagged("We are down to 22 units.", '{"stock":12,"weight":1.85}') == ["22"]


@pytest.mark.parametrize("asked", ["Find a time for the review", "找个时间开评审会"])
def test_a_time_is_the_models_own_only_when_it_was_asked_to_choose(asked):
    assert flagged("15:30", request=asked) == []
    assert flagged("15:30", request="When is the review?") == ["15:30"]


def test_prices_add_up_across_the_sizes_that_stand_among_them():
    swaps = [
        ("4K", 451.77, 446.17),
        ("20x", 2455.03, 2461.58),
        ("500ml", 49.82, 51.24),
        ("32GB", 210.4, 233.9),
    ]
    lines = "".join(f"- {size}: ${old:.2f}, or ${new:.2f} for the new one\n" for size, old, new in swaps)
    said = {"request": lines}
    assert flagged(f"{lines}The new items come to $3,192.89.", **said) == []
    assert flagged(f"{lines}The new items come to $3,207.45.", **said) == ["$3,207.45"]


def test_a_total_with_cents_may_add_many_items_that_are_only_named():
    prices = {
        "lamp": 151.37,
        "hose": 94.12,
        "boots": 244.9,
        "laptop": 2511.63,
        "bottle": 48.05,
        "mixer": 77.4,
    }
    items = [
        {"name": name, "price": price} for name, price in (prices | {"tent": 311.2, "desk": 5.5}).items()
    ]
    text = "For the lamp, hose, boots, laptop and mixer, the refund is "
    assert flagged(text + "$3,079.42.", shown(items)) == []
    assert flagged(text + "$3,081.17.", shown(items)) == ["$3,081.17"]


def test_a_precise_figure_may_take_two_unstated_steps():
    usage = shown({"用户数": 33170, "付费率": 0.064, "年费": 218})
    assert flagged("年收入为462787.84元。", usage) == []
    assert flagged("年收入为471203.56元。", usage) == ["471203.56"]


def test_a_yearly_fee_has_a_daily_share():
    assert flagged("每天约237元。", shown({"年费": 86400})) == []


AGENTS = shown([{"tickets": 214, "seconds": 372}, {"tickets": 187, "seconds": 415}])


@pytest.mark.parametrize(
    "text",
    [
        "The weighted handling time is 392.05 seconds.",
        "加权时长为392.05秒。",
        "差距缩小了7.3个百分点。",
        "若工单增长37%，将达到549.4单。",
        "Assuming 37% growth, that makes 549.4 tickets.",
        "建议先调整排班，每周抽检73单。",
    ],
)
def test_an_assumption_an_estimate_or_advice_is_left_alone(text):
    assert flagged(text, AGENTS) == []


@pytest.mark.parametrize(
    ("text", "result", "invented"),
    [
        ("The handling time is 351.7 seconds.", AGENTS, ["351.7"]),
        ("The weighted time is 351.7 seconds.", '{"weighted_seconds":392}', ["351.7"]),
        ("The weighted time is 351.7 seconds.", '{"status":"empty"}', ["351.7"]),
        ("The weighted cost is $91,317.", AGENTS, ["$91,317"]),
        ("If you take the $731 flight, it leaves early.", AGENTS, ["$731"]),
        ("如果超过45天，需支付731元。", AGENTS, ["45", "731"]),
        ("建议补货，库存只有731件。", AGENTS, ["731"]),
    ],
)
def test_a_fact_does_not_pass_as_an_estimate(text, result, invented):
    assert flagged(text, result) == invented


def test_an_offer_chooses_its_amount_but_not_its_order():
    order = '{"id":"#W3865830"}'
    assert flagged("Shall I add 250 units to order #W3865830?", order) == []
    assert flagged("Shall I add 250 units to order #W8346534?", order) == ["W8346534"]
    assert flagged("要不要取消SO-7713？", '{"id":"SO-7731"}') == ["SO-7713"]


def test_a_long_period_must_lie_between_two_known_dates():
    term = '{"from":"2025-04-17","to":"2026-03-09"}'
    assert flagged("已履行326天。", term) == []
    assert flagged("已履行291天。", term) == ["291"]


def test_old_and_new_prices_give_a_difference_of_a_few_cents():
    lines = "$91.78 to $94.22\n$46.30 to $45.30\n$239.97 to $230.50\n"
    assert flagged(f"{lines}Total refund: $8.03", request=lines) == []
    assert flagged(f"{lines}Total refund: $9.03", request=lines) == ["$9.03"]


def test_records_add_up_across_results_although_some_were_read_twice():
    paid = [3626.89, 5879.7, 4093.16, 6102.14, 3057.04, 3626.89, 5879.7]
    results = [shown({"amount": it}) for it in paid]
    assert flagged("Those add up to $19701.89.", *results) == []
    assert flagged("Those add up to $19107.89.", *results) == ["$19107.89"]


def test_the_rows_of_like_lists_are_counted_together():
    orders = [shown([{"name": f"item {chr(97 + n)}"} for n in range(size)]) for size in (5, 6, 11)]
    assert flagged("There are 22 items in total.", *orders) == []
    assert flagged("There are 27 items in total.", *orders) == ["27"]


def test_a_house_number_is_not_added_to_a_price():
    said = {"request": "Send it to 296 Elm Street. It cost $1056.12, and shipping was $15."}
    assert flagged("The total is $1071.12.", **said) == []
    assert flagged("The total is $1352.12.", **said) == ["$1352.12"]


MONTHLY = [
    {
        "customer": customer,
        "month": f"2026-{month:02}",
        "amount": f"{customer * 311.17 + month**3 * 7.31:.2f}",
    }
    for month in (1, 3, 4, 6, 7, 8, 9, 10, 12)
    for customer in (17, 23)
]


@pytest.mark.parametrize(
    ("words", "months", "divisor"),
    [
        ("上半年", range(7), 1),
        ("Q3:", (7, 8, 9), 1),
        ("下半年月均", range(7, 13), 5),
        ("4 到 8 月共", range(4, 9), 1),
    ],
)
def test_sums_and_means_over_a_period(words, months, divisor):
    rows = [it for it in MONTHLY if it["customer"] == 17 and int(it["month"][5:]) in months]
    right = sum(float(it["amount"]) for it in rows) / divisor
    assert flagged(f"{words} {right:,.2f} 元。", shown(MONTHLY)) == []
    assert flagged(f"{words} {right + 90:,.2f} 元。", shown(MONTHLY)) == [f"{right + 90:,.2f}"]


@pytest.mark.parametrize("succeeded", [True, False])
def test_a_recipient_is_true_once_the_write_succeeds(succeeded):
    mail = ["send_email", "", succeeded, '{"to": "he@a.example", "body": "Ask li@a.example"}']
    unsupported = ["li@a.example"] if succeeded else ["he@a.example", "li@a.example"]
    assert flagged("he@a.example，li@a.example", actions=[mail]) == unsupported
