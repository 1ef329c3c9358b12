"""What a page shows, without a browser."""

import csv
import io
from pathlib import Path

import numpy as np

from flowlab.explore.answer import answer
from flowlab.explore.file_page import file_page
from flowlab.explore.pages import PAGES

SAMPLES = Path(__file__).parents[2] / "data/samples"


class Shown:
    """The answer of a page, which is given by its name or by a file, for some texts of its controls."""

    def __init__(self, page, **texts):
        page = PAGES[page] if page in PAGES else file_page(str(page))
        self.answer = answer(page.view, page.arguments(texts))
        self.text, self.warnings = " ".join(self.answer["paragraphs"]), " ".join(self.answer["warnings"])
        self.rows = list(csv.DictReader(io.StringIO(self.answer["csv"])))
        self.curves = {row["curve"] for row in self.rows}

    def curve(self, name, figure="", columns=("x", "y")):
        """Columns of the download, for the curve of this name in the figure whose caption has those words."""
        rows = [row for row in self.rows if row["curve"] == name and figure in row["figure"]]
        assert rows, self.curves
        return np.array([[float(row[column]) for row in rows] for column in columns])
