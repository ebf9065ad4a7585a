"""Credentials for Bedrock and Vertex, found as each cloud's own libraries find them.

Everything here may block on a file or a metadata service, and imports its library on first use.
"""

import threading
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Any

from rayagent.errors import ConfigError
from rayagent.models.credentials import RotatingKey

_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_lock = threading.Lock()


@dataclass(frozen=True)
class Aws:
    """Signs requests to Bedrock. Without keys, each process finds credentials of its own."""

    region: str
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)

    def sign(self, method: str, url: str, body: bytes) -> dict[str, str]:
        """The headers of Signature Version 4."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        with _lock:
            credentials = _aws_credentials(self)
        request = AWSRequest(method, url, data=body)
        signer = SigV4Auth(credentials.get_frozen_credentials(), "bedrock-mantle", self.region)
        signer.add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    def forget(self) -> None:
        """A refused signature may come from keys that have since been replaced in their file."""
        _aws_credentials.cache_clear()


@dataclass(frozen=True)
class Google:
    """Stands for Application Default Credentials."""

    @property
    def key(self) -> RotatingKey:
        return _GOOGLE_KEY


@cache
def aws_profile_region() -> str | None:
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        region: str | None = Session().get_config_variable("region")
    except BotoCoreError as error:
        raise ConfigError(f"The AWS settings cannot be used: {error}.") from None
    return region


@cache
def google_default_project() -> str | None:
    project: str | None = _google_default()[1]
    return project


def require_google_auth() -> None:
    if not (find_spec("google") and find_spec("google.auth")):
        raise ConfigError("Vertex needs google-auth: pip install 'rayagent[vertex]'")


@cache
def _aws_credentials(aws: Aws) -> Any:
    from botocore.credentials import Credentials
    from botocore.session import Session

    if aws.access_key and aws.secret_key:
        return Credentials(aws.access_key, aws.secret_key, aws.token)
    if found := Session().get_credentials():
        return found
    raise ConfigError(
        "No AWS credentials were found. Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, or give every node a profile or a role.",
        code="missing_key",
    )


def _google_default() -> tuple[Any, Any]:
    require_google_auth()
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    try:
        return google.auth.default(scopes=_GOOGLE_SCOPES)
    except DefaultCredentialsError:
        raise ConfigError(
            "No Google credentials were found. Run `gcloud auth application-default login`, set "
            "GOOGLE_APPLICATION_CREDENTIALS, or give every node a service account.",
            code="missing_key",
        ) from None


def _google_token() -> str:
    credentials, _ = _google_default()
    from google.auth.transport.requests import Request

    credentials.refresh(Request())
    return str(credentials.token)


_GOOGLE_KEY = RotatingKey(_google_token)
