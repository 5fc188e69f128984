"""docs/numpy.md lists what is supported."""

import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_tables_are_up_to_date():
    generator = runpy.run_path(str(DOCS / "generate_numpy.py"))
    page = (DOCS / "numpy.md").read_text("utf-8")
    assert "gaussian_filter" in generator["tables"]()
    assert page == generator["updated_page"](), "run docs/generate_numpy.py"
