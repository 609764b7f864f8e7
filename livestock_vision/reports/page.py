"""A self-contained HTML page of tables, plots and images."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import matplotlib
from jinja2 import Environment, PackageLoader
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from livestock_vision.media.images import ImageArray, encode_jpeg
from livestock_vision.reports.figure_files import RenderedFigure, extract_plot_data, write_figures
from livestock_vision.reports.tables import Table, format_cell
from livestock_vision.utils.files import write_text
from livestock_vision.utils.output_directory import FIGURES_DIRECTORY

_MATPLOTLIB_STYLE = {
    "text.parse_math": False,  # class names are user input, in which a dollar sign must not start mathtext
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
}
_MAX_LEGEND_ENTRIES = 10
_FIGURE_DPI = 200
_JPEG_QUALITY = 82


class PlotLayout(Enum):
    """The projection and legend position of a plot. The value is the figure size in inches."""

    STANDARD = (4.2, 3.1)
    WIDE = (6.3, 3.1)
    POLAR = (6.3, 4.2)


class EmbeddedImage(NamedTuple):
    data_uri: str
    caption: str


@dataclass
class Section:
    """A titled part of a page. Its text, tables, listing and images are rendered in that order."""

    title: str
    text: str = ""
    tables: list[Table] = field(default_factory=list)
    images: list[EmbeddedImage] = field(default_factory=list)
    column_count: int = 3  # of the image grid
    listing: str = ""  # preformatted text
    figures: list[RenderedFigure] = field(default_factory=list)  # written to the figures directory

    def add_image(self, image: ImageArray, caption: str) -> None:
        """Embed an RGB image as a JPEG."""
        self.images.append(_embed_image("image/jpeg", encode_jpeg(image, _JPEG_QUALITY), caption))

    @contextmanager
    def add_plot(
        self,
        caption: str,
        x_label: str,
        y_label: str,
        layout: PlotLayout = PlotLayout.STANDARD,
        data: Table | None = None,
    ) -> Iterator[Axes]:
        """Yield empty axes, and embed the plot when the context exits.

        Args:
            caption: The text under the plot. The part before the first semicolon names the figure's files.
            x_label: The x-axis label.
            y_label: The y-axis label.
            layout: The size, projection and legend position.
            data: The content of the figure's CSV file. Defaults to the plotted points.
        """
        svg, pdf = io.BytesIO(), io.BytesIO()
        with matplotlib.rc_context(_MATPLOTLIB_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph")  # the browser renders SVG text with system fonts
            layout_engine = ConstrainedLayoutEngine()
            figure = Figure(layout.value, layout=layout_engine)
            axes = figure.add_subplot(xlabel=x_label, ylabel=y_label, polar=layout is PlotLayout.POLAR)
            yield axes
            _add_legend(figure, axes, layout)
            # With a layout engine, even "none", `savefig` would draw the figure twice for each file.
            layout_engine.execute(figure)
            figure.set_layout_engine(None)
            figure.savefig(svg, format="svg", dpi=_FIGURE_DPI)
            figure.savefig(pdf, format="pdf", dpi=_FIGURE_DPI)
        self.images.append(_embed_image("image/svg+xml", svg.getvalue(), caption))
        name = caption.partition(";")[0]
        self.figures.append(RenderedFigure(name, pdf.getvalue(), svg.getvalue(), data or extract_plot_data(axes)))


def set_integer_ticks(axis: Axis) -> None:
    """Restrict the ticks of `axis` to integers, even if its range contains only one."""
    axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def write_page(
    path: Path,
    title: str,
    metadata: dict[str, object],
    headline_metrics: dict[str, object],
    sections: Sequence[Section],
    notes: Sequence[str] = (),
) -> None:
    """Write an HTML page, and its plots to the figures directory next to it. No existing file is deleted.

    Args:
        path: The HTML file.
        title: The page title.
        metadata: Labels and values, listed under the title.
        headline_metrics: Labels and values, shown in large type.
        sections: The page body.
        notes: Warnings about the results, shown above `headline_metrics`.
    """
    environment = Environment(loader=PackageLoader("livestock_vision.reports", "."), autoescape=True, trim_blocks=True)
    environment.filters["format_cell"] = format_cell
    template = environment.get_template("page.html")
    html = template.render(
        title=title, metadata=metadata, headline_metrics=headline_metrics, sections=sections, notes=notes
    )
    write_text(path, html)
    write_figures(path.parent / FIGURES_DIRECTORY, [figure for section in sections for figure in section.figures])


def _add_legend(figure: Figure, axes: Axes, layout: PlotLayout) -> None:
    handles, _ = axes.get_legend_handles_labels()
    if not 1 < len(handles) <= _MAX_LEGEND_ENTRIES:
        return
    if layout is PlotLayout.POLAR:  # the tick labels occupy the left and right margins
        figure.legend(loc="outside lower center", ncols=3)
    elif layout is PlotLayout.WIDE:
        figure.legend(loc="outside right center")
    else:
        axes.legend()


def _embed_image(media_type: str, content: bytes, caption: str) -> EmbeddedImage:
    return EmbeddedImage(f"data:{media_type};base64,{base64.b64encode(content).decode()}", caption)
