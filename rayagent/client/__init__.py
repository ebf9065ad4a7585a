"""The native HTTP API from Python, with the handles of a `Runtime` and without Ray."""

from rayagent.client.client import Client

__all__ = ["Client"]
