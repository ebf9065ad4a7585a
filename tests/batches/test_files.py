"""Input files as people save them."""

import pytest

from rayagent import InvalidInput
from rayagent.cli.batch.rows_file import open_rows

TEXT = '{"input": "café\u2028\x85😀"}\n{"id": "b", "turns": ["x", "y"]}\n"z"\n'
SAVED = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "PowerShell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": f"\ufeff{TEXT}".encode("utf-16-be"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "blank lines": ("\n" + TEXT.replace("\n", " \n\t\n\n")).encode(),
    "no final newline": TEXT.rstrip().encode(),
    "joined": b"".join(line.encode("utf-8-sig") + b"\n" for line in TEXT.split("\n")[:-1]),
}


def read(folder, data):
    (path := folder / "rows.jsonl").write_bytes(data)
    with open_rows(str(path)) as rows:
        return list(rows)


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_same_rows(tmp_path, form):
    rows = read(tmp_path, SAVED[form])
    assert rows == read(tmp_path, TEXT.encode())
    assert [(row.id, row.turns) for row in rows] == [
        ("1", ["café\u2028\x85😀"]),
        ("b", ["x", "y"]),
        ("3", ["z"]),
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'"a"\r\n\r\n{"input": "b",}', "line 3: This is not JSON.* column 1[45]"),
        ('"a"\n"café"'.encode("cp1252"), "line 2: This is not UTF-8"),
        (b'"a"\n"\\ud800"', "line 2: The input is not valid Unicode"),
        (b"[" * 100_000, "line 1: This is not JSON"),
        (b"x\n" * 9, "line 5: .*\n4 more lines"),
        (TEXT.encode("utf-16")[:-1], "is not text"),
        (b"\n", "has no rows"),
    ],
    ids=["comma", "cp1252", "surrogate", "deep", "many", "cut UTF-16", "empty"],
)
def test_a_bad_file_is_explained(tmp_path, data, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(tmp_path, data)
