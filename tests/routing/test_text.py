import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.search.words import MAX_CHARACTERS, MAX_PARTS, is_english, keywords, split_parts


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("Query the orders and send an email to ops.", ["Query the orders", "send an email to ops."]),
        ("Compare salt and pepper at 3.5 on example.com", ["Compare salt and pepper at 3.5 on example.com"]),
        ("Hello! Restart the server. Thanks.", ["Hello! Restart the server. Thanks."]),
        (
            "查询库存，然后发邮件给采购。还有货吗？导出报表",
            ["查询库存", "发邮件给采购", "还有货吗?", "导出报表"],
        ),
        ("合并订单", ["合并订单"]),
    ],
)
def test_a_request_is_split_where_a_new_step_begins(text, parts):
    assert split_parts(text) == parts


@given(
    st.lists(st.sampled_from(["send mail", ". ", "。", " and then ", "查库存", "\n", "ﷺ"]) | st.text()),
    st.integers(1, 300),
)
def test_any_request_gives_a_bounded_number_of_bounded_parts(pieces, repeats):
    parts = split_parts("".join(pieces) * repeats)
    assert len(parts) <= MAX_PARTS
    assert sum(map(len, parts)) <= 2 * MAX_CHARACTERS  # a space may be put between two pieces
    assert all(part.strip() for part in parts)


def test_keywords_see_through_case_inflection_and_width():
    assert (
        keywords("listOpenOrders") == keywords("listing the open_order") == keywords("ＬＩＳＴ open orders")
    )
    assert keywords("查SKU库存量") == ["sku", "查", "库存", "存量"]


@pytest.mark.parametrize(
    ("text", "english"),
    [
        ("Please send the weekly sales report to 采购 before noon", True),
        ("export 订单", False),
        ("Какая погода", False),
        ("¿Qué tiempo hará mañana?", False),
    ],
)
def test_a_foreign_name_does_not_make_a_request_foreign(text, english):
    assert is_english(text) == english
