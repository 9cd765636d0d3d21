import pytest

from hpcstack.api.events import Notice
from hpcstack.api.guards import api_call


def raising(error):
    def progress(event):
        raise error

    return progress


@api_call
def work(done, *, progress, fails=False):
    try:
        if fails:
            raise ValueError
        progress(Notice("Working"))
        done.append("work")
    finally:
        progress(Notice("Cleaning up"))
        done.append("clean-up")


@pytest.mark.parametrize("error", [BrokenPipeError, KeyboardInterrupt, SystemExit, RuntimeError])
def test_a_callback_that_keeps_raising_stops_the_work_but_not_the_clean_up(error):
    done = []
    with pytest.raises(error):
        work(done, progress=raising(error))
    with pytest.raises(ValueError):
        work(done, progress=raising(error), fails=True)
    assert done == ["clean-up", "clean-up"]


def test_a_callback_can_stop_a_call_that_is_made_in_the_callers_own_handler():
    done = []
    try:
        raise LookupError
    except LookupError:
        with pytest.raises(RuntimeError):
            work(done, progress=raising(RuntimeError))
    assert done == ["clean-up"]
