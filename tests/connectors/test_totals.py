"""Total rows are left out, and honest rows never are."""

import random

import pytest

from agentreach import ToolError
from tests.connectors.test_tables import read  # noqa: F401 (a fixture)

# ruff: noqa: F811

# A row that starts with ! is a total.
PROVEN = [
    "Region,Item,v|East,a,10|East,b,20|!East Total,,30|West,c,5|!West Total,,5|!Grand Total,,35",
    "地区,品名,v|华东,a,10|华东,b,20|!华东 汇总,,30|华北,c,5|!华北 汇总,,5|!总计,,35",
    "地区,品名,v|华东,a,10|华东,b,20|!华东,小计,30|华北,c,5|!华北,小计,5",
    "序号,品名,v|1,a,10|2,b,20|!3,合计,30",
    "序号,品名,v|1,a,10|2,b,20|!合 计,,30",
    "品名,v|a,10|b,20|!合计（元）,30",
    "Item,v|a,10|b,20|!Total sales,30",
    "Item,v|a,10|b,20|!TOTAL (USD):,30",
    "Item,v|!Total,30|a,10|b,20",
    "Item,v|a,10|b,20|!,30",
    "v,Item|10,a|20,b|!30,Итого",
    "g,i,v|!Total,,42|A,a,10|A,b,20|!Subtotal,,30|B,c,5|B,d,7|!Subtotal,,12",
    "g,i,v|!East Total,,30|East,a,10|East,b,20|!West Total,,12|West,c,5|West,d,7",
    "g,i,v|A,a,10|A,b,20|!,,30|B,c,5|B,d,7|!,,12|!,,42",
    "g,i,n,v|A,a,1,10|A,b,3,20|!A,,4,30|B,c,2,5|B,d,9,7|!B,,11,12",
    "i,price,v|a,2,0.33|b,5,0.33|c,4,0.33|!Total,3.67,1.00",
    "i,v|a,$10.00|b,TBD|c,$5.00|!Total,$15.00",
    "firm,v|Shell,10|BP,20|Total Energies,30|!Total,60",
    "i,v|a,10|b,20|!Fruit total,30|c,5|d,7|!Veg total,12",
    "i,v|a,10|b,-10|!Total,0",
    "品名,v|a,10|b,20|!合计（大写）：叁拾元整,30",
    "行标签,v|!华东,100|上海,41|杭州,59|!华北,36|北京,36|天津,0|!总计,136",
    "Row Labels,v|!Grand Total,42|!Asia,30|!China,25|a,20|b,5|!Japan,5|c,5|!Europe,12|!France,12|d,12",
]
HONEST = [
    "firm,v|Shell,10|Total Energies,25|BP,20",
    "firm,v|Shell,10|Total Energies,10|BP,20",
    "firm,v|Shell,10|BP,20|TotalEnergies,30",
    "firm,city,v|Shell,London,10|BP,London,20|Total Energies,,7",
    "item,v|Colgate,10|Colgate Total,12|Crest,4",
    "item,v|a,1|b,2|c,3",
    "v|1|2|3",
    "id,item,v|1,a,1|2,b,2|3,c,3",
    "item,qty,v|a,1,10|b,2,20|c,3,30",
    "item,note,v|a,x,1|b,y,2|c,,3|d,z,9|e,,4|f,w,1",
    "item,v|a,1|b,2|,3|d,4",
    "品名,v|温度计,10|会计,20|综合计划,30|数据汇总,7",
    "claim,loss,v|a,partial,10|b,total,50|c,partial,20",
    "item,v|tea,10|rice,20|Dim sum,7",
    "entry,v|debit,10|credit,10|debit,5|credit,5|debit,7|credit,7",
]


def content_and_data(table):
    lines = table.split("|")
    at = lines[0].split(",").index("v")
    data = [line.split(",")[at] for line in lines[1:] if not line.startswith("!")]
    return "\n".join(line.removeprefix("!") for line in lines), data


@pytest.mark.parametrize("table", PROVEN)
def test_a_total_that_adds_up_is_left_out_and_named(read, table):
    content, data = content_and_data(table)
    assert [str(row["v"]) for row in read(content)] == data
    assert "Left out as totals: line" in read.said
    assert len(read(totals="keep", header_lines=[1])) == table.count("|")


@pytest.mark.parametrize("table", HONEST)
@pytest.mark.parametrize("totals", [None, "drop"])
def test_an_honest_row_is_kept(read, table, totals):
    content, data = content_and_data(table)
    assert [str(row["v"]) for row in read(content, totals=totals)] == data


def test_a_total_is_last_even_with_a_note_under_it(read):
    assert [row["v"] for row in read("i,v\na,10\nb,20\n,30\n制表人：张三,\n")] == [10, 20]


def test_a_row_that_only_equals_the_sum_is_kept_and_named(read):
    assert len(read("item,v\na,10\nb,20\nEverything,30\n")) == 3
    assert 'possibly totals: line 4 ("Everything | 30")' in read.said
    assert len(read("item,v\na,10\nb,20\nTotal,30\nAverage,15\n")) == 3
    assert 'possibly totals: line 5 ("Average | 15")' in read.said


@pytest.mark.parametrize(
    "table",
    [
        "firm,v|Shell,10|BP,20|!Total Energies,30",
        "g,i,v|East,a,10|East,b,20|!East Total,,31",
        "g,i,v|A,a,10|A,b,20|!A,,30|B,c,5|B,d,7|!B,,12",
        "g,i,v|A,a,10|A,b,20|!A,All,30|B,c,5|!B,All,5|!Both,All,35",
        "i,n,v|a,1,10|b,5,20|c,2,7|!Everything,8,37",
    ],
)
def test_what_may_be_either_is_asked_about(read, refused, table):
    content, data = content_and_data(table)
    with refused("ambiguous", "line [45].*totals"):
        read(content)
    assert [str(row["v"]) for row in read(totals="drop")] == data


@pytest.mark.parametrize(
    "table", ["i,n,v|!A,3,30|a,1,10|b,2,20|!B,9,12|c,4,5|d,5,7", "i,v|!A,10|a,10|!B,5|b,5|!Total,15"]
)
def test_groups_under_their_sums_are_asked_about_if_nothing_proves_them(read, refused, table):
    content, data = content_and_data(table)
    with refused("ambiguous", "line 2.*totals"):
        read(content)
    assert [str(row["v"]) for row in read(totals="drop")] == data


def report(chance, depth, label, is_above, path=()):
    """Its lines, and the amounts of those that are data."""
    if len(path) == depth:
        amounts = [chance.randint(1, 9999) for _ in range(chance.randint(1, 4))]
        lines = [f"{','.join(path)},item,{amount}" for amount in amounts]
    else:
        names = [f"g{chance.randrange(10**6)}" for _ in range(chance.randint(1, 3))]
        parts = [report(chance, depth, label, is_above, (*path, name)) for name in names]
        lines = [line for own, _ in parts for line in own]
        amounts = [amount for _, own in parts for amount in own]
    cells = [*path[:-1], label.format(path[-1]) if path else "Grand Total"]
    total = ",".join([*cells, *[""] * (depth + 1 - len(cells)), str(sum(amounts))])
    return [total, *lines] if is_above else [*lines, total], amounts


def test_subtotals_are_left_out_however_they_nest(read):
    for seed in range(150):
        chance = random.Random(seed)
        depth = chance.randint(1, 3)
        label = chance.choice(["{} Total", "Total for {}", "{} 汇总", "{}小计", "Subtotal"])
        lines, amounts = report(chance, depth, label, chance.random() < 0.3)
        content = "\n".join([",".join([*"abc"[:depth], "item", "v"]), *lines])
        assert [row["v"] for row in read(content)] == amounts, content


def test_no_honest_row_is_left_out_unasked(read):
    """Small amounts make many rows equal the sum of those above them."""
    names = ["Shell", "BP", "Eni", "Esso", "Aral", "Total Energies", "Colgate Total"]
    asked = 0
    for seed in range(300):
        chance = random.Random(seed)
        lines = [
            f"{chance.choice(names)},{chance.choice(['x', 'y', 'z', ''])},{chance.randint(1, 6)}"
            for _ in range(chance.randint(2, 12))
        ]
        try:
            assert len(read("\n".join(["firm,note,v", *lines]))) == len(lines), lines
        except ToolError as error:
            asked += error.code == "ambiguous"
    assert asked < 15
