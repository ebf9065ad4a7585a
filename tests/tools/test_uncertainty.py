"""What is, and what is not, an unknown outcome."""

import asyncio
import json
import socket
import subprocess
import urllib.request
from xml.etree import ElementTree

import aiohttp
import botocore.exceptions
import httpx
import pytest
import requests
from pydantic import BaseModel, TypeAdapter

from rayagent.errors import OutcomeUnknown
from rayagent.tools.uncertainty import exception_is_uncertain, failure_is_uncertain
from tests.support.waiting import free_port


class APIConnectionError(Exception):
    pass


class APIStatusError(Exception):
    def __init__(self, status_code, message=""):
        super().__init__(message)
        self.status_code = status_code


def caused(error, cause):
    error.__cause__ = cause
    return error


def aws_error(status):
    response = {"ResponseMetadata": {"HTTPStatusCode": status}}
    return botocore.exceptions.ClientError(response, "PutObject")


class Receipt(BaseModel):
    id: int


def raised_by(function, *arguments):
    with pytest.raises((ValueError, SyntaxError)) as raised:
        function(*arguments)
    return raised.value


UNKNOWN_EXCEPTIONS = [
    OutcomeUnknown(),
    caused(OutcomeUnknown(), ConnectionRefusedError()),
    TimeoutError(),
    ConnectionResetError(),
    BrokenPipeError(),
    ConnectionError(),
    subprocess.TimeoutExpired("deploy", 5),
    httpx.WriteTimeout(""),
    aws_error(500),
    botocore.exceptions.ReadTimeoutError(endpoint_url=""),
    botocore.exceptions.ConnectionClosedError(endpoint_url=""),
    APIStatusError(502, "not found"),
    APIStatusError(408),
    APIConnectionError(),
    caused(RuntimeError("could not refund"), httpx.ReadTimeout("")),
    ExceptionGroup("", [ValueError(), TimeoutError()]),
    RuntimeError("the request timed out"),
    MemoryError(),
    SystemExit(404),
    raised_by(httpx.Response(200, text="<html>").json),
    raised_by(b"\xff".decode),
    raised_by(ElementTree.fromstring, "{}"),
    raised_by(Receipt.model_validate_json, "<html>"),
    raised_by(Receipt.model_validate, {"accepted": True}),
    caused(RuntimeError("could not refund"), raised_by(json.loads, "")),
]
KNOWN_EXCEPTIONS = [
    ValueError("invalid timeout"),
    KeyError("timeout"),
    FileNotFoundError(2, "No such file"),
    ConnectionRefusedError(),
    socket.gaierror(),
    caused(httpx.ConnectTimeout("timed out"), TimeoutError()),
    httpx.PoolTimeout(""),
    requests.ConnectTimeout("timed out"),
    aiohttp.ConnectionTimeoutError(),
    botocore.exceptions.ConnectTimeoutError(endpoint_url=""),
    botocore.exceptions.EndpointConnectionError(endpoint_url=""),
    aws_error(403),
    APIStatusError(404, "the session timed out"),
    APIStatusError(429),
    caused(APIConnectionError(), httpx.ConnectError("")),
    raised_by(TypeAdapter(int).validate_python, "request timed out"),
    raised_by(lambda: Receipt(id="seven")),
]
UNKNOWN_FAILURES = [
    "Error: request timed out",
    "Error: timeout",
    "Failed to refund: timeout after 30 s",
    "Error: timeout of 5000ms exceeded",
    "Error: context deadline exceeded",
    "Error: connection reset by peer",
    "Error: socket hang up",
    "Error: HTTP 502",
    "Error 503",
    "Failed with status code 500.",
    "Failed: Bad Gateway",
    {"error": "ECONNRESET"},
    {"error": {"code": 504}},
    {"error": {"code": "gateway_timeout"}},
    {"isError": True, "content": [{"type": "text", "text": "Read timed out."}]},
]
KNOWN_FAILURES = [
    "Error: invalid timeout",
    "Error: timeout must be positive",
    "Error: request timeout must be positive",
    "Error: missing field: timeout",
    "Error: order 504 not found",
    "Error: 500 items is over the limit",
    "Error: HTTP 404, the link timed out",
    "Error: connection refused",
    "Error: connect timed out",
    {"ok": False},
    {"ok": False, "status": 422, "error": "the offer timed out"},
    {"error": "no such ticket", "subject": "Connection reset by peer"},
]


@pytest.mark.parametrize("error", UNKNOWN_EXCEPTIONS + KNOWN_EXCEPTIONS, ids=repr)
def test_exceptions(error):
    assert exception_is_uncertain(error) == (error in UNKNOWN_EXCEPTIONS)


@pytest.mark.parametrize("failure", UNKNOWN_FAILURES + KNOWN_FAILURES, ids=str)
def test_returned_failures(failure):
    assert failure_is_uncertain(failure) == (failure in UNKNOWN_FAILURES)


async def post(library, url, timeout):
    if library == "aiohttp":
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout)) as session:
            await session.post(url, raise_for_status=True)
        return
    senders = {
        "httpx": lambda: httpx.post(url, timeout=timeout).raise_for_status(),
        "requests": lambda: requests.post(url, timeout=timeout).raise_for_status(),
        "urllib": lambda: urllib.request.urlopen(url, b"", timeout),
    }
    await asyncio.to_thread(senders[library])


@pytest.mark.parametrize("library", ["httpx", "requests", "urllib", "aiohttp"])
@pytest.mark.parametrize(
    ("fate", "unknown"),
    [("refused", False), ("404", False), ("503", True), ("dropped", True), ("silent", True)],
)
async def test_what_real_clients_raise(library, fate, unknown, monkeypatch):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        if fate == "silent":
            await reader.read()
        elif fate != "dropped":
            writer.write(f"HTTP/1.1 {fate} X\r\nContent-Length: 0\r\n\r\n".encode())
        writer.close()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        port = free_port() if fate == "refused" else server.sockets[0].getsockname()[1]
        with pytest.raises((OSError, httpx.HTTPError, aiohttp.ClientError)) as raised:
            await post(library, f"http://127.0.0.1:{port}", 0.3 if fate == "silent" else 60)
    assert exception_is_uncertain(raised.value) == unknown
