from typer.main import get_command
from typer.testing import CliRunner

from agentreach.cli.main import app
from tests.cli.reference import PAGE, current_page


def test_the_command_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "Run `python -m tests.cli.reference`."


def test_help_cuts_no_summary_short_at_80_columns():
    root = get_command(app)
    for path in [[], *([name] for name, it in root.commands.items() if hasattr(it, "commands"))]:
        shown = CliRunner().invoke(app, [*path, "--help"], terminal_width=78).stdout
        summaries = shown.partition("Commands:\n")[2].splitlines()
        assert summaries
        assert [line for line in summaries if line.endswith("...") or not line.endswith(".")] == []
