import runpy
from pathlib import Path


def test_the_diagrams_in_the_docs_are_those_of_the_tables():
    script = runpy.run_path(Path(__file__).parents[2] / "docs" / "draw_states.py")
    assert script["PAGE"].read_text() == script["page"]()
