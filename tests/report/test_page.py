import re

import pandas as pd
from markdown_it import MarkdownIt

from tillwise.report import markdown
from tillwise.report.blocks import Grid, Section
from tillwise.report.charts import bars, lines
from tillwise.report.page import render

TEXT = "<b>$5 | $6</b> 男装"


def test_users_text_stays_text_and_the_page_needs_no_network():
    grid = Grid.of(TEXT, pd.DataFrame({TEXT: [TEXT]}), TEXT)
    figures = [bars(TEXT, {TEXT: 1.0}, TEXT), lines(TEXT, [1, 2], {"a": [1, 1000]}, (TEXT, "y"), log_y=True)]
    page = render(TEXT, TEXT, TEXT, [TEXT], [Section(TEXT, [TEXT, grid, *figures])])
    assert "<b>" not in page and "mathdefault" not in page
    assert "&lt;b&gt;$5 | $6&lt;/b&gt; 男装</text>" in page
    assert not re.search(r'(src|href)="http', page)


def test_markdown_shows_users_text_as_it_is():
    cell = "*a* | [b](c) <i>`d`\n# e"
    html = MarkdownIt().enable("table").render(markdown.table(Grid("", ["name"], [[cell]], [False])))
    assert "<td>*a* | [b](c) &lt;i&gt;`d` # e</td>" in html
