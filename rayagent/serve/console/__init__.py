"""The console: a page for watching sessions and unblocking them, on the native HTTP API."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)

__all__ = ["router"]
