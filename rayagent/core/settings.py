"""The base of `Limits`, `Scaling` and `Quotas`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from rayagent.errors import ConfigError


class Settings(BaseModel):
    """Immutable options that refuse a misspelt name or a senseless value."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            problems = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
            names = ", ".join(type(self).model_fields)
            raise ConfigError(
                f"Bad {type(self).__name__} ({problems}). It takes {names}."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        # Pydantic pickles a set of names, whose order differs between processes. Equal settings
        # must give equal bytes, because a deployment is named by the digest of its pickle.
        return type(self).model_validate, (self.model_dump(exclude_unset=True),)
