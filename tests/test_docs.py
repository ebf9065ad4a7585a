"""What the site's own build does not check."""

import re
from importlib import import_module

import pytest

from tests.release.surface import MODULES
from tests.support.docs import CHECKOUT, DOCS


def test_the_reference_has_every_public_name_and_no_other():
    listed = re.findall(r"^::: (.*)", (DOCS / "reference/python.md").read_text(), re.MULTILINE)
    public = [f"{module}.{name}" for module in MODULES for name in import_module(module).__all__]
    assert sorted(listed) == sorted(public)


def test_the_navigation_has_every_page():
    listed = re.findall(r"[\w./-]+\.md", (CHECKOUT / "mkdocs.yml").read_text())
    assert sorted(DOCS / each for each in listed) == sorted(DOCS.rglob("*.md"))


@pytest.mark.parametrize("where", ["*.md", "*.yaml", "deploy/*", "rayagent/**/*.py"])
def test_the_pages_that_are_named_outside_the_site_exist(where):
    texts = (path.read_text() for path in CHECKOUT.glob(where))
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w./-]+\.md", text)}
    assert named
    assert [page for page in named if not (CHECKOUT / page).exists()] == []
