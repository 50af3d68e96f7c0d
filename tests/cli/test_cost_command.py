from tests.cli.desk import reach, reach_json


def test_a_run_shows_its_cost_and_costs_totals_it(desk):
    desk.script("Hello.", "Hello.")
    assert "cost unknown" in reach("run", "Hi").stdout
    name = desk.provider.requests[0]["model"]
    desk.add_config(f'[prices."{name}"]\ninput = 100\noutput = 200\ncurrency = "CNY"')
    assert "cost 0.018 CNY" in reach("run", "Hi", "--max-cost", "1 CNY").stdout
    assert "0.018 CNY + unknown" in reach("costs").stdout
    assert reach_json("costs")[0]["cost"]["amount"] is None
    assert reach_json("costs", "--by", "trigger") == []
