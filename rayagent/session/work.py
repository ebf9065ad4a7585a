"""What release 0.1.0 pickles under this module's name, while an upgrade from it is under way."""

import re

from rayagent.execution.work import Began, Waiting

# Its supervisors send these signals. Without them, a write in flight would become unknown.
__all__ = ["Began", "Waiting", "is_old_model_call"]

_MODEL_CALL = re.compile(rb".{0,20}rayagent\.session\.work.{0,4}ModelWork", re.DOTALL)


def is_old_model_call(pickled_work: bytes) -> bool:
    """By the class that the pickle names first, since this release cannot load the rest."""
    return bool(_MODEL_CALL.match(pickled_work))
