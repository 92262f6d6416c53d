"""The errors that users see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_ENVIRONMENT_NOTE = "This error was raised by the environment's own code."


class MatchfitError(Exception):
    """A fault that the user can mend. The message is one line that names the cause and the remedy."""


class RequestError(MatchfitError):
    """A request was rejected and changed no state. `status` is the name of its gRPC status code."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(status, message)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])


@contextmanager
def environment_code() -> Iterator[None]:
    """Mark exceptions from a user's environment, for which the command prints a traceback and not a single line."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, MatchfitError) and not is_from_environment(error):
            error.add_note(_ENVIRONMENT_NOTE)
        raise


def is_from_environment(error: BaseException | None) -> bool:
    return _ENVIRONMENT_NOTE in getattr(error, "__notes__", ())


def suggest_name(word: str, known: Iterable[str]) -> str:
    """The remedy for a mistyped name: the nearest known one, or else a list of them."""
    names = sorted(known)
    if near := get_close_matches(word, names, n=1):
        return f"did you mean {near[0]!r}?"
    return "choose from " + ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
