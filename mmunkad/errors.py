"""The one error type that the command line prints without a traceback, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")


class UserError(Exception):
    """A problem that the user can fix. The message names the file, the item and the fix."""


def only_answer(answers: Iterable[T], question: str, fix: str) -> T | None:
    """The answer to a question about the user's files, or None if there is none. Two answers are an error."""
    distinct = list(dict.fromkeys(answers))
    if len(distinct) > 1:
        more = f" (or {len(distinct) - 2} more)" if len(distinct) > 2 else ""
        raise UserError(f"{question} may be {distinct[0]} or {distinct[1]}{more}; {fix}")
    return distinct[0] if distinct else None


def suggestion(name: str, names: Iterable[str]) -> str:
    """The end of a message about a name that is not among `names`."""
    by_case = {other.casefold(): other for other in names}
    if close := get_close_matches(name.casefold(), by_case, n=1):
        return f'did you mean "{by_case[close[0]]}"?'
    return "it has " + (", ".join(list(by_case.values())[:30]) or "none") + (", …" if len(by_case) > 30 else "")


def counted(number: int, noun: str) -> str:
    """Such as "1 box" and "2 boxes"."""
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith(('s', 'x')) else 's'}"
