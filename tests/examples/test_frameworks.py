import io
import runpy

import pytest

import benchmarks.frameworks.script  # noqa: F401  (it turns the frameworks' telemetry off)


@pytest.mark.parametrize("framework", ["langchain", "pydantic_ai", "openai_agents"])
@pytest.mark.parametrize(("answer", "refunds"), [("y", 1), ("n", 0)])
def test_the_example_sums_the_orders_and_asks_before_the_refund(
    enter_example, monkeypatch, capsys, framework, answer, refunds
):
    enter_example("frameworks")
    monkeypatch.setattr("sys.argv", ["example"])
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    runpy.run_path(f"with_{framework}.py")
    printed = capsys.readouterr().out
    assert str(sum(number % 90 for number in range(20_000))) in printed and "That is all." in printed
    assert printed.count("Refunding order 7.") == refunds
