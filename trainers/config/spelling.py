"""Tells a misspelt name from a name that only looks like a known one."""

import re
from collections.abc import Iterable

# Short names that differ in one letter are usually different names: `mse` and `mae`, or `lwm` and `lwf`.
_SHORTEST_WITH_A_WRONG_LETTER = 5


def spelling_advice(name: object, known: Iterable[str]) -> str | None:
    """Returns "Did you mean ...?" if the name is a misspelling of a known one, and otherwise None.

    Case, underscores, hyphens and spaces are ignored. Beyond that, a misspelling has one typing error.
    """
    typed, plain = _normalised(str(name)), {each: _normalised(each) for each in known}
    meant = [each for each in plain if plain[each] == typed]
    meant = meant or [each for each in plain if _is_one_typing_error(typed, plain[each])]
    return f"Did you mean {' or '.join(f'`{each}`' for each in meant)}?" if meant else None


def _normalised(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def _is_one_typing_error(typed: str, known: str) -> bool:
    """Returns whether two letters are swapped, or one letter after the first is added, missing or wrong.

    A name with a different first letter or different digits is no misspelling: `emnist`, `nadam`, `resnet34`.
    """
    if re.findall(r"\d", typed) != re.findall(r"\d", known):
        return False
    same = 0
    while same < min(len(typed), len(known)) and typed[same] == known[same]:
        same += 1
    ours, theirs = typed[same:], known[same:]
    if ours[:2] == theirs[:2][::-1] and ours[2:] == theirs[2:]:
        return True
    is_wrong_letter = ours[1:] == theirs[1:] and len(known) >= _SHORTEST_WITH_A_WRONG_LETTER
    return same > 0 and (ours[1:] == theirs or ours == theirs[1:] or is_wrong_letter)
