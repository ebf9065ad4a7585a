"""What the prefix of a name such as `openai:NAME` stands for: an address, a protocol and a key."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import quote, urlsplit

from rayagent.errors import ConfigError
from rayagent.models import clouds
from rayagent.models.credentials import check_key

Protocol = Literal["chat", "messages", "responses"]

VERTEX_CLAUDE_PATH = "/publishers/anthropic/models"
_OLLAMA_PORT = 11434


class Endpoint(NamedTuple):
    name: str
    base_url: str
    protocol: Protocol
    api_key: str | None = None
    cloud: clouds.Aws | clouds.Google | None = None


class _Service(NamedTuple):
    base_url: str
    protocol: Protocol
    key_variable: str
    url_variable: str


_SERVICES = {
    "openai": _Service("https://api.openai.com/v1", "chat", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic": _Service(
        "https://api.anthropic.com/v1", "messages", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
    ),
    "openrouter": _Service(
        "https://openrouter.ai/api/v1", "chat", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"
    ),
    "ollama": _Service(
        f"http://127.0.0.1:{_OLLAMA_PORT}/v1", "chat", "OLLAMA_API_KEY", "OLLAMA_HOST"
    ),
}
_AWS_REGION = ("AWS_REGION", "AWS_DEFAULT_REGION")
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_GOOGLE_REGION = ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")
_GOOGLE_PROJECT = ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")

PREFIXES = (*_SERVICES, "bedrock", "vertex")
PROVIDER_VARIABLES = (
    *(service.key_variable for service in _SERVICES.values()),
    *(service.url_variable for service in _SERVICES.values()),
    *(*_AWS_REGION, *_AWS_KEYS, "AWS_BEARER_TOKEN_BEDROCK"),
    *("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "AWS_BEDROCK_BASE_URL"),
    *(*_GOOGLE_REGION, *_GOOGLE_PROJECT, "ANTHROPIC_VERTEX_BASE_URL"),
)

_PROVIDER_OF_HOST = {
    r"api\.openai\.com": "openai",
    r"(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)": "azure",
    r"api\.anthropic\.com": "anthropic",
    r"bedrock-(mantle|runtime)\.[\w.-]+\.(api\.aws|amazonaws\.com)": "bedrock",
    r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com": "vertex",
    r"generativelanguage\.googleapis\.com": "gemini",
    r"openrouter\.ai": "openrouter",
    r"api\.deepseek\.com": "deepseek",
    r"api\.groq\.com": "groq",
    r"api\.mistral\.ai": "mistral",
    r"api\.x\.ai": "xai",
}
_KNOWN_HOSTS = [(re.compile(rf"(.+\.)?{host}"), name) for host, name in _PROVIDER_OF_HOST.items()]


@lru_cache(maxsize=1000)
def provider_at(host: str) -> str:
    return next((name for pattern, name in _KNOWN_HOSTS if pattern.fullmatch(host)), "")


def endpoint(full_name: str, environ: Mapping[str, str], needs_key: bool) -> Endpoint:
    prefix, _, name = full_name.partition(":")
    if prefix not in PREFIXES or not name:
        raise ConfigError(
            f"The model {full_name!r} does not say where it runs. Write provider:name with one "
            f"of {', '.join(PREFIXES)}, or pass Model(name, base_url=...).",
            code="unknown_provider",
        )
    if prefix == "bedrock":
        return _bedrock(name, environ, needs_key)
    if prefix == "vertex":
        return _vertex(name, environ, needs_key)
    service = _SERVICES[prefix]
    key = check_key(service.key_variable, environ.get(service.key_variable)) if needs_key else None
    if needs_key and not key and prefix != "ollama":
        raise ConfigError(
            f"The model {full_name!r} needs a key. Set {service.key_variable}, "
            "or pass Model(..., api_key=...).",
            code="missing_key",
            variable=service.key_variable,
        )
    address = environ.get(service.url_variable)
    base_url = _service_url(prefix, address) if address else service.base_url
    return Endpoint(name, base_url, service.protocol, key)


def check_url(setting: str, value: object) -> str:
    # The value is never quoted back, since a mistaken one may hold a secret.
    try:
        parts = urlsplit(url := str(value).strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise ConfigError(f"{setting} must be an http or https URL, like http://localhost:8000/v1.")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ConfigError(
            f"{setting} must not hold credentials, a query or a fragment, because it is stored and "
            "shown. Pass the key as api_key, and parameters as query."
        )
    return url.rstrip("/")


def _service_url(prefix: str, address: str) -> str:
    if prefix == "ollama" and "://" not in address:
        has_port = re.search(r":\d+(/|$)", address)
        address = f"http://{address}" if has_port else f"http://{address}:{_OLLAMA_PORT}"
    url = check_url(_SERVICES[prefix].url_variable, address)
    # These two providers' own clients take the variable without the version.
    return _versioned(url) if prefix in ("anthropic", "ollama") else url


def _bedrock(name: str, environ: Mapping[str, str], needs_key: bool) -> Endpoint:
    def region() -> str:
        return _region(_first(environ, _AWS_REGION) or clouds.aws_profile_region(), _AWS_REGION[0])

    def address(variable: str, path: str) -> str:
        given = environ.get(variable)
        return check_url(variable, given or f"https://bedrock-mantle.{region()}.api.aws{path}")

    protocol: Protocol
    if "claude" in name:
        base_url = _versioned(address("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "/anthropic"))
        protocol = "messages"
    elif re.match(r"openai\.gpt-\d", name):
        base_url, protocol = address("AWS_BEDROCK_BASE_URL", "/openai/v1"), "responses"
    else:
        base_url, protocol = address("AWS_BEDROCK_BASE_URL", "/v1"), "chat"
    if not needs_key:
        return Endpoint(name, base_url, protocol)
    if key := check_key("AWS_BEARER_TOKEN_BEDROCK", environ.get("AWS_BEARER_TOKEN_BEDROCK")):
        return Endpoint(name, base_url, protocol, key)
    keys = (check_key(variable, environ.get(variable)) for variable in _AWS_KEYS)
    return Endpoint(name, base_url, protocol, cloud=clouds.Aws(region(), *keys))


def _vertex(name: str, environ: Mapping[str, str], needs_key: bool) -> Endpoint:
    region = _region(_first(environ, _GOOGLE_REGION), _GOOGLE_REGION[0])
    project = _first(environ, _GOOGLE_PROJECT) or (needs_key and clouds.google_default_project())
    if not project:
        raise ConfigError(f"Vertex needs a project. Set {_GOOGLE_PROJECT[1]}.")
    if needs_key:
        clouds.require_google_auth()
    cloud = clouds.Google() if needs_key else None
    host = {
        "global": "aiplatform.googleapis.com",
        "us": "aiplatform.us.rep.googleapis.com",
        "eu": "aiplatform.eu.rep.googleapis.com",
    }.get(region, f"{region}-aiplatform.googleapis.com")
    address = environ.get("ANTHROPIC_VERTEX_BASE_URL") or f"https://{host}/v1"
    root = check_url("ANTHROPIC_VERTEX_BASE_URL", address)
    location = f"{root}/projects/{quote(project, safe=':')}/locations/{region}"
    if name.startswith("claude"):
        return Endpoint(name, location + VERTEX_CLAUDE_PATH, "messages", cloud=cloud)
    published = name if "/" in name else f"google/{name}"
    return Endpoint(published, f"{location}/endpoints/openapi", "chat", cloud=cloud)


def _region(value: str | None, variable: str) -> str:
    """It becomes part of a host's name. There is no default, since it decides where data goes."""
    if not re.fullmatch(r"[a-z0-9-]{1,40}", value or ""):
        example = "us-east-1" if variable.startswith("AWS") else "global or europe-west1"
        raise ConfigError(f"Set {variable} to the model's region, such as {example}.")
    return str(value)


def _first(environ: Mapping[str, str], variables: tuple[str, ...]) -> str | None:
    return next(filter(None, (environ.get(each, "").strip() for each in variables)), None)


def _versioned(url: str) -> str:
    return url.removesuffix("/v1") + "/v1"
