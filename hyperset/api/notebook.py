"""Rendering a fit's verdict and metrics for a notebook."""

from collections.abc import Iterable
from html import escape

from hyperset_core.evaluation.summary import SummaryBlock


def render_summary_html(title: str, headline: str, blocks: Iterable[SummaryBlock]) -> str:
    """Return HTML with `title`, `headline`, and a paragraph or a table for each of `blocks`."""
    elements = [f"<p><code>{escape(title)}</code></p><p><strong>{escape(headline)}</strong></p>"]
    for block in filter(None, blocks):
        if isinstance(block, str):
            elements.append(f"<p>{escape(block)}</p>")
        else:
            head = _render_row(block[0], "th")
            body = "".join(_render_row(row, "td") for row in block[1:])
            elements.append(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
    # Jupyter would otherwise typeset the text between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(elements)}</div>'


def _render_row(cells: Iterable[str], tag: str) -> str:
    html_cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{html_cells}</tr>"
