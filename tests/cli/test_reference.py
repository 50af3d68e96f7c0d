from tests.cli.reference import PAGE, current_page


def test_the_command_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "Run `python -m tests.cli.reference`."
