"""The manual's examples, for the tests that run them."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
DOCS = CHECKOUT / "docs"


def examples(page, language="python"):
    """The page's blocks of code in that language. `page` is its path under docs/, less `.md`."""
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
