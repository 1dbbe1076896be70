"""Fine-tuning and joint training, between which a benchmark's other methods should lie."""

from sweeper.reporting.benchmark_names import PREPROCESSING_KEYS
from sweeper.reporting.columns import column
from sweeper.reporting.contests import gathered
from sweeper.reporting.standings import Standing, axes_of
from sweeper.reporting.words import value_words

_PICKS = {"naive": min, "joint": max}  # among cells that are trained alike


def bounds(cells: list[Standing]) -> dict[str, str]:
    """Returns texts such as "naive 60.78, joint 91.68", by the settings that the two cells have in common."""
    scored = [cell for cell in cells if cell.method in _PICKS and cell.mean(cell.headline) is not None]
    shown = dict(zip(cells, column(cells, cells[0].headline), strict=True))
    keys, found = _distinguishing_keys(scored, cells), {}
    for spot, alike in gathered({cell: _spot(cell, keys) for cell in scored}).items():
        picked = [
            pick(own, key=lambda cell: cell.merit)
            for method, pick in _PICKS.items()
            if (own := [cell for cell in alike if cell.method == method])
        ]
        settings = (
            value_words(key, text, words=alike[0].axis_words(key, keys))
            for key, text in zip(keys, spot, strict=True)
            if text is not None
        )
        found[", ".join(settings)] = ", ".join(f"{cell.method_name} {shown[cell]}" for cell in picked)
    return found


def _distinguishing_keys(scored: list[Standing], cells: list[Standing]) -> list[str]:
    """Returns the `model` and `train` keys on which a `naive` and a `joint` cell must agree to be paired.

    These are the keys that the table compares, and those that vary within one of the two methods. So a
    variant that only gives `joint` more epochs is still paired with `naive`.
    """
    of_method = [[cell for cell in scored if cell.method == method] for method in _PICKS]
    compared = {*axes_of(cells), *(key for cell in cells for key in cell.place.columns)}

    def varies(key: str, among: list[Standing]) -> bool:
        return len({_spot(cell, [key]) for cell in among} - {(None,)}) > 1

    def is_told_by_an_axis(key: str) -> bool:
        return cells[0].place.follows.get(key, "").startswith(("model.", "train."))

    return [
        key
        for key in {key: None for cell in scored for key in cell.settings}
        if (key.startswith(("model.", "train.")) or key in PREPROCESSING_KEYS) and not is_told_by_an_axis(key)
        if (key in compared and varies(key, cells)) or any(varies(key, each) for each in of_method)
    ]


def _spot(cell: Standing, keys: list[str]) -> tuple[str | None, ...]:
    """Returns a cell's values for these keys. A tuned key has None, which pairs with every value."""
    return tuple(cell.text_of(key) if key in cell.settings else None for key in keys)
