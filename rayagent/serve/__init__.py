"""Agents over HTTP. `app` makes a Ray Serve application, and `asgi` one for any other server."""

from rayagent.serve.application import app
from rayagent.serve.grants import Grant
from rayagent.serve.mounting import asgi

__all__ = ["Grant", "app", "asgi"]
