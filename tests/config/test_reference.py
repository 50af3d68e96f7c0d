from tests.config.reference import PAGE, current_page


def test_the_reference_of_keys_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "Run `python -m tests.config.reference`."
