"""One HTML page that holds its own figures. All text passes through `escape`."""

import struct
from base64 import b64encode
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

_PIXELS_PER_POINT = 1.5  # so that figures stay sharp on dense screens


class Report:
    """A page that is written from top to bottom."""

    def __init__(self, title: str, subtitle: str) -> None:
        self._title, self._subtitle = title, subtitle
        self._parts: list[str] = []
        self._links: list[str] = []
        self._n_figures = 0

    def section(self, heading: str, *introduction: str) -> None:
        """Start a section, and list it at the top."""
        anchor = f"section-{len(self._links) + 1}"
        self._links.append(f'<a href="#{anchor}">{escape(heading)}</a>')
        self._parts.append(f'<h2 id="{anchor}">{escape(heading)}</h2>')
        for text in introduction:
            self.paragraph(text)

    def paragraph(self, text: str) -> None:
        """Add a paragraph."""
        self._parts.append(f"<p>{escape(text)}</p>")

    def note(self, text: str) -> None:
        """Add a paragraph that stands out."""
        self._parts.append(f'<p class="note">{escape(text)}</p>')

    def table(self, header: Sequence[object], rows: Sequence[Sequence[object]]) -> None:
        """Add a table."""
        lines = [_row("th", header), *(_row("td", row) for row in rows)]
        self._parts += ['<div class="table"><table>', *lines, "</table></div>"]

    def figure(self, title: str, png: bytes, finding: str, source: str) -> None:
        """Add a figure, with what it shows and which files hold it."""
        self._n_figures += 1
        width, height = (round(n / _PIXELS_PER_POINT) for n in _size(png))
        self._parts += [
            f"<figure><h3>Figure {self._n_figures}. {escape(title)}</h3>",
            f'<img alt="{escape(title)}" width="{width}" height="{height}"',
            f' src="data:image/png;base64,{b64encode(png).decode()}">',
            f"<figcaption>{escape(finding)} <small>{escape(source)}</small>",
            "</figcaption></figure>",
        ]

    def to_bytes(self) -> bytes:
        """The page, in UTF-8."""
        template = files("sklearn_mlem.cli").joinpath("report.html").read_text("utf-8")
        page = Template(template).substitute(
            title=escape(self._title),
            subtitle=escape(self._subtitle),
            contents="\n".join(self._links),
            body="\n".join(self._parts),
        )
        return page.encode(errors="backslashreplace")


def _row(tag: str, cells: Sequence[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(str(c))}</{tag}>' for c in cells)}</tr>"


def _size(png: bytes) -> tuple[int, ...]:
    return struct.unpack(">II", png[16:24])
