import pytest

from rayagent.testing import ScriptedModel
from tests.batches.support import respond
from tests.cli.shell import Shell


@pytest.fixture
def model():
    with ScriptedModel(respond=respond) as scripted:
        yield scripted
    assert not scripted.rejected


@pytest.fixture
def shell(tmp_path, model):
    with Shell(tmp_path, model) as made:
        yield made
