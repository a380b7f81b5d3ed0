"""`.ci/run` must not pass by skipping the tests of a program that it should have installed."""

import pytest


@pytest.mark.parametrize(
    ("required", "outcome"),
    [("chromium no-such-program", pytest.fail.Exception), ("chromium", pytest.skip.Exception)],
)
def test_a_missing_program_fails_only_if_it_is_required(
    program, pytestconfig, monkeypatch, required, outcome
):
    if pytestconfig.getoption("portable"):
        pytest.skip("no program is looked for")
    monkeypatch.setenv("REQUIRED_PROGRAMS", required)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        program("no-such-program")
    assert raised.type is outcome
