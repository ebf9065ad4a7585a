"""What a tool's author wrote for the model. Every sentence of it is shown, and only once."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, get_args, get_origin

import docstring_parser

from rayagent.tools.signatures import Parameter, source_of

_PLAIN_TYPE = re.compile(r"(\w+(\[.*\])?( \| \w+(\[.*\])?)*)?")
_EMPTY_SECTION = re.compile(
    r"""
    ^ (?P<indent>\ *) (Args|Arguments|Parameters|Params)
    ( : \n (?! \n* (?P=indent) \ + \S)    # Google's style, with nothing indented below
    | \n \ * -+ \n (?= \n | \Z) )         # NumPy's
    """,
    re.MULTILINE | re.VERBOSE,
)


def read_prose(
    function: Callable[..., Any], parameters: Iterable[Parameter]
) -> tuple[str, dict[str, str]]:
    """The description of the function, and of each parameter that has one.

    The parser drops whatever it has no section for. So it only finds the notes on parameters, and
    the description is the docstring itself with those notes cut out.
    """
    source = source_of(function)
    text = _docstring(function, source)
    declared = inspect.signature(source).parameters
    notes = {each.name: _annotated_prose(each.annotation) for each in parameters}
    entries, text = docstring_parser.parse(text).params, f"{text}\n"
    for entry in entries:
        if entry.arg_name in declared and entry.description:
            # The schema has the type, but not a remark in its place, such as "(seconds, 1 to 60)".
            remark = "" if _PLAIN_TYPE.fullmatch(entry.type_name or "") else f"({entry.type_name}) "
            notes.setdefault(entry.arg_name, []).append(remark + entry.description)
            text = _without_entry(text, entry.arg_name, entry.description)
    description = re.sub(r"\n{3,}", "\n\n", _EMPTY_SECTION.sub("", text)).strip()
    return description, {name: "\n".join(parts) for name, parts in notes.items() if parts}


def _docstring(function: Callable[..., Any], source: Callable[..., Any]) -> str:
    # A callable object is usually described on its class.
    on_class = source.__name__ == "__call__" and not source.__doc__
    return inspect.getdoc(type(function) if on_class else source) or ""


def _annotated_prose(annotation: Any) -> list[str]:
    extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return [each for each in extras if isinstance(each, str)]


def _without_entry(text: str, name: str, note: str) -> str:
    # "name (type): note", ":param type name: note", or "name : type" with the note below.
    label = rf"^ *(?:[:@]\w+ [^:\n]*?)?\b{name}\b(?:[^:\n]*:|(?: *:.*)?\n)"
    words = r"\s+".join(map(re.escape, note.split()))
    return re.sub(rf"{label}\s*{words} *\n", "", text, count=1, flags=re.MULTILINE)
