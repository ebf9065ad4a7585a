"""Typed calls between processes: concurrent, cancellable and streaming, in few messages.

A client sends the requests that have piled up in one message, and the server answers it with the
responses that have. The server holds a message open until it has a response or the next message
arrives, so a lone call costs one round trip. Nothing here knows of Ray: a `Transport` carries the
messages.
"""

from rayagent.rpc.client import Client, Transport
from rayagent.rpc.messages import SILENCE, Died, Disconnected, Refusal
from rayagent.rpc.server import Server

__all__ = ["SILENCE", "Client", "Died", "Disconnected", "Refusal", "Server", "Transport"]
