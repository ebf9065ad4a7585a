"""JSON Lines as editors and shells save them."""

import json
import os
from collections.abc import Iterator
from typing import IO

from rayagent.errors import InvalidInput


def numbered_lines(file: IO[bytes], name: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank. Bad bytes become surrogates, so that their line can be named."""
    descriptor = file.fileno()
    encoding = json.detect_encoding(os.pread(descriptor, 4, 0))
    try:
        with open(descriptor, encoding=encoding, errors="surrogateescape", closefd=False) as text:
            text.seek(0)
            yield from ((number, line) for number, line in enumerate(text, 1) if line.strip())
    except UnicodeError:
        raise InvalidInput(f"{name} is not text. Save it as JSON Lines in UTF-8.") from None


def parse(line: str) -> object:
    try:
        # As bytes, it may open with a byte-order mark, as at the seam of files that were joined.
        return json.loads(line.rstrip().encode())
    except UnicodeError:
        raise InvalidInput("This is not UTF-8. Save the file in that encoding.") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except (ValueError, RecursionError):
        cause = "A number is too long, or the nesting too deep"
    raise InvalidInput(
        f'This is not JSON. {cause}. Put each row on one line, as in {{"input": "Hello"}}.'
    )
