import pytest

from lsst.ctrl.bps.htcondor.polling import poll


@pytest.mark.parametrize(
    ("answers", "seconds", "expected", "unused"),
    [
        ([None, [], "found", False], 600, True, [False]),
        ([True, False], 0, True, [False]),
        ([False, True], 0, False, [True]),
        ([False, True], -1, False, [True]),
    ],
)
def test_checks_end_with_a_true_answer_or_the_time(answers, seconds, expected, unused):
    remaining = iter(answers)
    assert poll(lambda: next(remaining), seconds=seconds, pause=0) is expected
    assert list(remaining) == unused


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_error_ends_the_wait(error):
    errors = [ValueError, error]

    def condition():
        raise errors.pop()

    with pytest.raises(error):
        poll(condition, seconds=600, pause=0)
