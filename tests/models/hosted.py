"""Stand-ins for hosted providers. Each refuses what the real one is known to refuse."""

import hashlib
import json
import os
import re
from collections import deque
from contextlib import ExitStack
from urllib.parse import parse_qs

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from rayagent.models import clouds
from rayagent.models.credentials import RotatingKey
from rayagent.models.providers import PROVIDER_VARIABLES
from rayagent.testing import ScriptedModel, http_error, raw, say
from rayagent.testing.steps import Call, perform
from tests.models import sdk_types

KEY = "key-never-stored"
BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


class Refusal(Exception):
    def __init__(self, message, status=400):
        self.message, self.status = message, status


def require(holds, message, status=400):
    if not holds:
        raise Refusal(message, status)


class Hosted(ScriptedModel):
    """Takes its steps only for requests that pass. The others are listed in `refused`."""

    def __init__(self, *steps, folder=None):
        super().__init__(respond=self._answer)
        self.refused, self.steps, self.folder = [], deque(steps), folder

    @property
    def root(self):
        return self.url.removesuffix("/v1")

    def _answer(self, request):
        try:
            self.check(request)
        except Refusal as refusal:
            self.refused.append(refusal.message)
            return http_error(refusal.status, refusal.message)
        step = self.steps.popleft()
        # Current models reason before they call a tool.
        return say(step, reasoning="Let me see.") if isinstance(step, Call) else step

    def check_types(self, protocol, body):
        misfit = sdk_types.misfit(body, sdk_types.BODIES[protocol])
        require(not misfit, f"Invalid request: {misfit}")


class OpenAI(Hosted):
    prefix, name = "openai:", "gpt-6.2-sol"

    def environment(self):
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": KEY}

    def check(self, request):
        body, on_chat = request.json, request.protocol == "chat"
        name = body["model"]
        require(request.headers.get("authorization") == f"Bearer {KEY}", "Incorrect API key.", 401)
        require(name in sdk_types.OPENAI_CURRENT, f"The model {name} does not exist.", 404)
        self.check_types(request.protocol, body)
        require(not on_chat or name in sdk_types.OPENAI_ON_CHAT, "Use v1/responses.", 404)
        effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
        reasons = effort != "none" if effort else not name.startswith(("gpt-5.2", "gpt-5.4"))
        takes_tools = name.startswith("gpt-5.2") or (name.startswith("gpt-5.5") and not effort)
        require(
            not (on_chat and reasons and "tools" in body) or takes_tools,
            f"Function tools with reasoning_effort are not supported for {name} in "
            "/v1/chat/completions. To use function tools, use /v1/responses.",
        )
        for setting in ("max_tokens", *(("temperature", "top_p") if reasons else ())):
            require(setting not in body, f"Unsupported parameter: '{setting}'.")
        for tool in (each.get("function", each) for each in body.get("tools", ())):
            for part in _parts(tool["parameters"]):
                require(
                    part.get("type") != "array" or "items" in part,
                    f"Invalid schema for function '{tool['name']}': array schema missing items.",
                )


class Anthropic(Hosted):
    prefix, name = "anthropic:", "claude-sonnet-5-6"

    def environment(self):
        return {"ANTHROPIC_BASE_URL": self.root, "ANTHROPIC_API_KEY": KEY}

    def check(self, request):
        require(request.path == "/v1/messages", "Not found.", 404)
        require(request.headers.get("x-api-key") == KEY, "invalid x-api-key", 401)
        require(request.headers.get("anthropic-version") == "2023-06-01", "No version.")
        self.check_body(request.json)

    def check_body(self, body):
        require(body["model"] in sdk_types.CLAUDE_CURRENT, f"model: {body['model']}", 404)
        self.check_types("messages", body)
        require(body["messages"][-1]["role"] == "user", "This model takes no prefill.")
        for place, message in enumerate(body["messages"]):
            for block in _parts(message):
                if block.get("type") == "thinking":
                    signature = _signature(body, place)
                    require(block["signature"] == signature, f"messages.{place}: {BOUND}")

    def _answer(self, request):
        """A signature holds for the instructions, tools and messages that came before it."""
        response = perform(super()._answer(request), request)
        signature = _signature(request.json, len(request.messages)).encode()
        chunks = [re.sub(rb"signed_\d+", signature, each) for each in response.parts]
        return raw(chunks, status=response.status, headers=response.headers)


class Bedrock(Anthropic):
    prefix, name = "bedrock:", "anthropic.claude-sonnet-5-6"
    credentials = Credentials("AKIAEXAMPLEEXAMPLE00", f"secret-{KEY}", f"session-{KEY}")

    def environment(self):
        return {
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{self.root}/anthropic",
            "AWS_REGION": "eu-west-1",
            "AWS_ACCESS_KEY_ID": self.credentials.access_key,
            "AWS_SECRET_ACCESS_KEY": self.credentials.secret_key,
            "AWS_SESSION_TOKEN": self.credentials.token,
        }

    def check(self, request):
        headers = request.headers
        require(request.path.partition("?")[0] == "/anthropic/v1/messages", "Not found.", 404)
        require(
            not ("x-api-key" in headers and "authorization" in headers),
            "request must not include both 'authorization' and 'x-api-key' headers",
            401,
        )
        has_key = headers.get("x-api-key") == KEY or headers.get("authorization") == f"Bearer {KEY}"
        require(has_key or self._is_signed(request), f"Not signed: {headers}", 403)
        require(request.json["model"].startswith("anthropic."), "No such model.", 404)
        self.check_body(request.json | {"model": request.json["model"].partition(".")[2]})

    def _is_signed(self, request):
        given = request.headers.get("authorization", "")
        if not (names := re.search(r"SignedHeaders=([^,]+)", given)):
            return False
        headers = {name: request.headers[name] for name in names[1].split(";")}
        again = AWSRequest("POST", self.root + request.path, headers, request.body)
        again.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(self.credentials, "bedrock-mantle", "eu-west-1")
        text = signer.string_to_sign(again, signer.canonical_request(again))
        has_token = headers.get("x-amz-security-token") == self.credentials.token
        return has_token and given.endswith(f"Signature={signer.signature(text, again)}")


class Vertex(Anthropic):
    """Also the token endpoint of a service account."""

    prefix = "vertex:"
    location = "/v1/projects/shop-project/locations/europe-west1"

    def __init__(self, *steps, folder):
        super().__init__(*steps, folder=folder)
        self.tokens = ["none yet"]
        self._key = rsa.generate_private_key(public_exponent=65537, key_size=2048)

    def environment(self):
        pem = serialization.Encoding.PEM
        private = self._key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {
            "type": "service_account",
            "project_id": "shop-project",
            "client_email": "agent@shop-project.example",
            "private_key": private.decode(),
            "token_uri": f"{self.root}/token",
        }
        (file := self.folder / "account.json").write_text(json.dumps(account))
        return {
            "GOOGLE_APPLICATION_CREDENTIALS": str(file),
            "ANTHROPIC_VERTEX_BASE_URL": self.url,
            "CLOUD_ML_REGION": "europe-west1",
        }

    def _handle(self, request):
        if request.path != "/token":
            return super()._handle(request)
        public = self._key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        claims = jwt.decode(parse_qs(request.body.decode())["assertion"][0], public)
        assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
        self.tokens.append(f"token-{len(self.tokens)}-{KEY}")
        granted = json.dumps({"access_token": self.tokens[-1], "expires_in": 3600})
        return raw(granted, headers={"content-type": "application/json"})(request)

    def check(self, request):
        models = f"{self.location}/publishers/anthropic/models"
        found = re.fullmatch(rf"{models}/(.+):streamRawPredict", request.path)
        require(found, "Not found.", 404)
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        # Each process has a token of its own.
        require(token in self.tokens, "Request had invalid authentication credentials.", 401)
        body = dict(request.json)
        require(body.pop("anthropic_version", "") == "vertex-2023-10-16", "No anthropic_version.")
        require(not body.keys() & {"model", "cache_control"}, "Extra inputs are not permitted.")
        self.check_body(body | {"model": found[1]})


PROVIDERS = [OpenAI, Anthropic, Bedrock, Vertex]


@pytest.fixture
def hosted(monkeypatch, tmp_path):
    """Starts a stand-in for a provider, and points this process's environment at it alone."""
    for variable in {*PROVIDER_VARIABLES, "AWS_PROFILE"} & os.environ.keys():
        monkeypatch.delenv(variable)
    for variable in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(clouds, "_GOOGLE_KEY", RotatingKey(clouds._google_token))
    for found in (
        clouds.aws_profile_region,
        clouds.google_default_project,
        clouds._aws_credentials,
    ):
        found.cache_clear()

    with ExitStack() as stack:

        def start(kind, *steps):
            provider = stack.enter_context(kind(*steps, folder=tmp_path))
            for variable, value in provider.environment().items():
                monkeypatch.setenv(variable, value)
            return provider

        yield start


def _parts(value):
    """Every object within a JSON value."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _parts(each)


def _signature(body, place):
    def gist(value):
        """Cache marks, earlier thinking and the spelling of a lone text do not count."""
        if isinstance(value, list):
            parts = [gist(each) for each in value if each.get("type") != "thinking"]
            is_lone_text = len(parts) == 1 and parts[0].get("type") == "text"
            return parts[0]["text"] if is_lone_text else parts
        if isinstance(value, dict):
            kept = {key: each for key, each in value.items() if key != "cache_control"}
            return kept | ({"content": gist(kept["content"])} if "content" in kept else {})
        return value

    before = [gist(body.get("system")), body.get("tools"), gist(body["messages"][:place])]
    return hashlib.sha256(json.dumps(before).encode()).hexdigest()
