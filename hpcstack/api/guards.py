"""Approval, checks of arguments, and the one kind of error that the API raises."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar, cast

from hpcstack.api.events import Event, OnEvent
from hpcstack.errors import HpcstackError

if TYPE_CHECKING:
    from hpcstack.api.planned import Plan

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Question:
    """What an `approve` callback decides on. `apply` and `destroy` hold the cluster's lock meanwhile."""

    text: str
    plan: "Plan | None" = None
    """From `apply`, `stop`, `start` and `destroy`."""
    cost_usd: float | None = None
    """From `submit`, the expected cost of the batch."""


Approval = bool | Callable[[Question], bool]
Params = Mapping[str, str | int | float]


class InvalidArgument(HpcstackError):
    """An argument is out of range, or does not go with another. `flag` is its name on the command line."""

    def __init__(self, reason: str, flag: str | None = None) -> None:
        super().__init__(f"{flag}: {reason}" if flag else reason)
        self.reason, self.flag = reason, flag


def require_approval(approve: Approval, question: Question) -> None:
    """Only True approves, so that an answer such as "no" is not taken for one."""
    if callable(approve):
        if approve(question) is not True:
            raise HpcstackError("Nothing was changed.")
    elif approve is not True:
        message = f"This needs approval, so nothing was changed: {question.text}"
        raise HpcstackError(message, "Pass approve=True, or a function that decides.")


def require_positive(**numbers: float | None) -> None:
    """For arguments by their names. None stands for one that was not given."""
    for name, number in numbers.items():
        if number is not None and not 0 < number < math.inf:
            raise InvalidArgument("It must be a number above zero.", f"--{name.replace('_', '-')}")


def as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def params_as_text(params: Params | None) -> dict[str, str]:
    return {name: str(value) for name, value in (params or {}).items()}


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """A broken pipe is the caller's own, from a `progress` that prints."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        raise HpcstackError(f"{error.strerror or error}{where}.") from error


def api_call(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorates each function of the API, whose `progress` is a keyword argument."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if "progress" in keywords:
            keywords["progress"] = _sparing_clean_up(cast(OnEvent, keywords["progress"]))
        with explaining_os_errors():
            return function(*arguments, **keywords)

    return call


def _sparing_clean_up(progress: OnEvent) -> OnEvent:
    """A callback may stop the work, but not what follows a failure, such as removing nodes that bill."""
    callers_own = sys.exception()

    def emit(event: Event) -> None:
        if sys.exception() in (None, callers_own):
            progress(event)
        else:
            with suppress(BaseException):
                progress(event)

    return emit
