import re
from pathlib import Path


def example(page, heading):
    """The first block of Python under a heading of a page of the manual."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"^#+ {heading}$.*?^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)[1]
