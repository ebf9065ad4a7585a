"""Logs and spans, made from what has been stored."""
