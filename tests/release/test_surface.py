"""What a program written against a release relies on."""

import pytest

from tests.release.surface import FILES, PINNED


@pytest.mark.parametrize("file", FILES)
def test_the_public_surface_is_as_pinned(file):
    pinned = (PINNED / file).read_text(encoding="utf-8")
    assert FILES[file]().splitlines() == pinned.splitlines(), (
        "Run `python -m tests.release.surface` and read the diff. An addition is fine, and a "
        "removal or a change breaks users' programs."
    )
