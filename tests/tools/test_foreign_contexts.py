"""The classes here have the shape of other frameworks' contexts, which are no dependencies."""

from dataclasses import dataclass
from typing import Annotated, Generic, TypedDict, TypeVar

import pytest

from rayagent import ConfigError, tool

T = TypeVar("T")


@dataclass
class User:
    id: str


@dataclass
class RunContextWrapper(Generic[T]):
    context: T


@dataclass
class OurWrapper(RunContextWrapper[User]): ...


class RunnableConfig(TypedDict):
    tags: list[str]


class InjectedToolArg: ...


@dataclass
class RunContext:
    page: str


@pytest.mark.parametrize(
    "annotation",
    [
        RunContextWrapper[User],
        RunContextWrapper[User] | None,
        OurWrapper,
        RunnableConfig,
        Annotated[str, InjectedToolArg],
        Annotated[str, InjectedToolArg()],
        type("Context", (), {"__module__": "mcp.server"}),
    ],
)
def test_the_model_is_never_offered_one(annotation):
    def refund(caller: annotation, cents: int): ...

    with pytest.raises(ConfigError, match=r"'caller' is a .* Annotate it as rayagent.ToolContext"):
        tool(refund)


def test_an_applications_own_context_is_an_argument():
    def search(context: RunContext): ...

    assert list(tool(search).spec.schema.parameters["properties"]) == ["context"]
