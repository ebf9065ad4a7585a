"""Finding secrets in what a server says. Servers quote the credentials that they refuse."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, unquote

SHORTEST_UNMISTAKABLE = 8
"""A value of this length does not turn up in a text by chance."""
_SHORTEST_SECRET = 4
_SPECIAL = re.compile(r"\\+|[^A-Za-z0-9]")
_MOST_SPECIAL_CHARACTERS = 100
"""A pattern for more would take long to compile, so only the usual spellings are looked for."""
_KEYWORDS = ("true", "false", "null", "none")
# An escape such as \n or %3D ends in a letter or digit, but is no part of the word after it.
_WORD_START = r"(?:(?<!\w)|(?<=\\[nrt])|(?<=%\w\w)|(?<=\\u\w{4}))"
_SHORT_ESCAPES = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}


def secrets_in_header(name: str, value: str) -> Iterator[str]:
    """The value, and each part of it that a server may quote alone."""
    scheme, _, token = value.partition(" ")
    yield from (value, token)
    if name.lower() == "cookie":
        for cookie in value.split(";"):
            content = cookie.split("=", 1)[-1].strip(' "')
            yield from (content, unquote(content))
    elif scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            # Some services take their key as the user, with an empty or a dummy password.
            yield password if len(password) >= _SHORTEST_SECRET else user


def redact(text: str, secrets: Iterable[str], mark: str) -> str:
    """Puts `mark` in place of each secret, longest first, since one can hold another.

    A value such as "1" or "true" is left alone, and a short one counts only as a whole word.
    Otherwise the message would be garbled, and the gaps would give the value away.
    """
    for secret in sorted(set(secrets), key=lambda each: (-len(each), each)):
        words = _SPECIAL.split(secret)
        # Letters and digits have one spelling, so most texts are cleared without a pattern.
        if max(words, key=len) not in text:
            continue
        if len(words) > _MOST_SPECIAL_CHARACTERS:
            in_json = (json.dumps(secret, ensure_ascii=each)[1:-1] for each in (True, False))
            for spelling in (*in_json, quote(secret, safe=""), html.escape(secret), secret):
                text = text.replace(spelling, mark)
        elif len(secret) >= _SHORTEST_SECRET and secret.lower() not in _KEYWORDS:
            pattern = _SPECIAL.sub(lambda found: _any_spelling(found[0]), secret)
            if len(secret) < SHORTEST_UNMISTAKABLE:
                pattern = rf"{_WORD_START}{pattern}(?!\w)"
            text = re.sub(pattern, mark, text)
    return text


def _any_spelling(run: str) -> str:
    """A pattern for a character, or for a run of backslashes, as JSON, a URL or HTML has it.

    Encoders differ in which characters they escape, and a gateway escapes a second time what the
    server behind it said. So each character is matched by itself.
    """
    if run[0] == "\\":
        return rf"(?i:\\(?:u005c)?|%(?:25)?5c){{{len(run)},{4 * len(run)}}}"
    units = re.findall("....", run.encode("utf-16-be", "surrogatepass").hex())
    spellings = [
        re.escape(run),
        rf"\\{{1,3}}{re.escape(_SHORT_ESCAPES.get(run, run))}",
        "".join(rf"\\{{1,2}}u{unit}" for unit in units),
        "".join(f"%(?:25)?{byte:02x}" for byte in run.encode("utf-8", "surrogatepass")),
        f"&#0*{ord(run)};|&#x0*{ord(run):x};",
    ]
    if run in '&<>"':
        spellings.append(html.escape(run))
    if run == " ":
        spellings.append(r"\+|%2b")
    # The longest come first, or "&" would match only the start of "&amp;".
    return f"(?i:{'|'.join(reversed(spellings))})"
