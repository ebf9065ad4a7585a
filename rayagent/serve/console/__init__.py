"""The console: a page for watching sessions and unblocking them, on the native HTTP API."""

from rayagent.serve.console.files import is_console_path, router

__all__ = ["is_console_path", "router"]
