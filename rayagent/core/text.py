"""Text that can be stored."""


def valid_utf8(text: str) -> str:
    """Lone surrogates, as `os.listdir` and JSON escapes can give, become U+FFFD."""
    if text.isascii():
        return str.__str__(text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
