"""The papers' figures, chosen from the axes that a sweep has."""

import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg

from sweeper.metrics import field_of
from sweeper.reporting.figures import compared, examples, learning, pareto, progress, searches, tuning
from sweeper.reporting.figures.canvas import STYLE, Plot
from sweeper.reporting.figures.labels import check_formulas
from sweeper.reporting.figures.palette import Palette
from sweeper.reporting.figures.ranking import ranking
from sweeper.reporting.standings import Standing, by_headline


@dataclass(frozen=True)
class Picture:
    section: str
    name: str  # fit for a file
    caption: str
    inches: float  # its width on paper
    files: dict[str, bytes]  # by format


def draw(cells: list[Standing], formats: Sequence[str] = ("png",), math: bool = False) -> list[Picture]:
    """Draws all figures of the cells. With `math`, text between dollar signs in a label is a formula."""
    with matplotlib.style.context(["default", STYLE, {"text.parse_math": math}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if math:
            check_formulas(cell.name for cell in cells)
        return [
            Picture(section, plot.name, plot.caption, plot.figure.get_figwidth(), dict(_saved(plot, formats)))
            for section, plot in plots(cells)
        ]


def plots(cells: list[Standing]) -> Iterator[tuple[str, Plot]]:
    """Yields each figure with its section. Cells that are ranked by different metrics have figures apart."""
    groups, palette = by_headline(cells), Palette(cells)
    by_problem = len({group[0].problem for group in groups}) == len(groups)
    sections = [_sections(group, palette) for group in groups]
    for section in sections[0] if sections else ():
        for [cell, *_], own in zip(groups, sections, strict=True):
            for plot in own[section]:
                if groups[1:] and by_problem:
                    caption = f"{cell.problem.capitalize()}. {plot.caption}"
                    yield section, Plot(f"{cell.problem}-{plot.name}", caption, plot.figure)
                else:
                    prefix = f"{cell.problem}-{cell.headline}-" * bool(groups[1:])
                    yield section, replace(plot, name=prefix + plot.name)


def _sections(cells: list[Standing], palette: Palette) -> dict[str, Iterator[Plot]]:
    return {
        "Comparisons": compared.plots(cells, palette),
        "Learning and forgetting": chain(progress.plots(cells, palette), learning.plots(cells)),
        "Mistakes": examples.plots(cells),
        "Other metrics": _of_other_metrics(cells, palette),
        "Search": chain(tuning.plots(cells), searches.plots(cells), pareto.plots(cells, palette)),
    }


def _of_other_metrics(cells: list[Standing], palette: Palette) -> Iterator[Plot]:
    """Draws the cells as if each further metric were their headline."""
    summary = "_learning" * any(cell.current_only for cell in cells)
    metrics = {name: None for cell in cells for name in cell.shown_metrics if name != cell.headline_parts[0]}
    for metric in metrics:
        field = field_of(metric, summary)
        seen = [replace(cell, headline=field) for cell in cells if metric in cell.results.metric_names]
        if all(cell.mean(field) is None for cell in seen):
            continue
        yield from (_named_for(metric, plot) for plot in ranking(seen, palette))
        yield from progress.course(seen, palette)
        yield from (_named_for(metric, plot) for plot in learning.plots(seen, briefly=True))


def _named_for(metric: str, plot: Plot) -> Plot:
    return replace(plot, name=f"{plot.name}-{metric}")


def _saved(plot: Plot, formats: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for format in formats:
        sink = io.BytesIO()
        if format == "png":  # `savefig` would draw it twice
            FigureCanvasAgg(plot.figure).print_png(sink, metadata={"Software": None})
        else:
            plot.figure.savefig(sink, format=format)
        plot.figure.set_layout_engine("none")  # the next format keeps this layout
        yield format, sink.getvalue()
