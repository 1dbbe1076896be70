"""docs/methods.md says of each method what its code does."""

import re
from pathlib import Path

import pytest

from trainers.methods.registry import built_in_methods

LINES = (Path(__file__).parents[1] / "docs" / "methods.md").read_text(encoding="utf-8").splitlines()
ROWS = [
    [each.strip() for each in line.split("|")[1:-1]] for line in LINES if re.match(r"\| `(?!name`)", line)
]
OVERVIEW = {row[0].strip("`"): row for row in ROWS if len(row) == 6}


@pytest.mark.parametrize(("name", "method"), built_in_methods().items())
def test_its_row_has_its_scenarios_and_its_need_of_boundaries(name, method):
    _, _, scenarios, _, boundaries, _ = OVERVIEW[name]
    assert scenarios == ("all" if len(method.scenarios) == 3 else ", ".join(method.scenarios))
    assert boundaries.startswith("not with") or (boundaries == "yes") == bool(
        method.needs_boundaries(method.Options())
    )
