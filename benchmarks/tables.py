"""Markdown tables, written into a page between `<!-- name -->` and `<!-- end -->`."""

import re
from pathlib import Path

from benchmarks.installation import ResultTable


def publish_table(name: str, table: ResultTable, page: Path | None) -> None:
    header, *rows = (f"| {' | '.join(row)} |\n" for row in table)
    text = "".join([header, "|---" + "|--:" * (len(table[0]) - 1) + "|\n", *rows])
    print(f"\n{name}\n\n{text}", flush=True)
    if page:
        section_pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        page.write_text(section_pattern.sub(lambda _: text, page.read_text(), count=1))
