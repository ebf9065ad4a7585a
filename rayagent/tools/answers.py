"""Answers of an agent's `output_type`."""

import json
import re

from pydantic import BaseModel, ValidationError

from rayagent.tools.repairs import spell
from rayagent.tools.text import describe, shorten

_FENCED = re.compile(r"\A\s*```(?:json)?(.*)```\s*\Z", re.DOTALL | re.IGNORECASE)
_MAX_LISTED = 8


def instructions(given: str, output_type: type[BaseModel] | None) -> str:
    if output_type is None:
        return given
    schema = json.dumps(output_type.model_json_schema(), ensure_ascii=False, separators=(",", ":"))
    return f"{given}\n\nYour final answer is JSON alone, and fits this schema: {schema}".lstrip()


def check(output_type: type[BaseModel], answer: str) -> tuple[str | None, str]:
    """The answer's JSON, or else what to tell the model. Never raises, whatever validators do."""
    text = fenced[1] if (fenced := _FENCED.match(answer)) else answer
    try:
        output_type.model_validate_json(text)
    except ValidationError as error:
        problems = [f"{spell(e['loc']) or 'it'}: {e['msg']}" for e in error.errors()[:_MAX_LISTED]]
    except BaseException as error:
        problems = [f"checking it raised {describe(error)}"]
    else:
        # As written, since what a model dumps need not be what it accepts.
        return text.strip(), ""
    listed = "; ".join(shorten(each, 400) for each in problems)
    return None, f"The answer does not fit the schema ({listed})."
