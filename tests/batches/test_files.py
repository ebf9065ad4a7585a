"""Input files as people save them."""

import json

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


def read(folder, data, name="rows.jsonl", columns=None):
    (path := folder / name).write_bytes(data)
    with open_rows(str(path), None, columns) as rows:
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


TABLE = [
    ("a", ['Say "hi",\r\ntwice'], {"answer": "007"}),
    ("b", ["café"], {"answer": ""}),
]
CSV = 'id,input,answer\r\na,"Say ""hi"",\r\ntwice",007\r\nb,café,\r\n'
OBJECTS = [{"id": id, "input": turns[0], **more} for id, turns, more in TABLE]
TABLES = {
    "excel.csv": CSV.encode("utf-8-sig"),
    "semicolons.csv": CSV.replace(",", ";").replace(";\r\ntwice", ",\r\ntwice").encode(),
    "unicode text.tsv": CSV.replace(",", "\t")
    .replace("\t\r\ntwice", ",\r\ntwice")
    .encode("utf-16"),
    "titled.csv": f"Questions, 2026\n,,\n{CSV},,\n".encode(),
    "sep.csv": f"sep=,\n{CSV}".encode(),
    "headings.CSV": CSV.replace("id,input,answer", "ID, Input ,answer,,").encode(),
    "short.csv": CSV.replace("café,", "café").encode(),
    "array.json": json.dumps(OBJECTS, indent=2).encode("utf-16"),
    "lines.jsonl": "\n".join(map(json.dumps, OBJECTS)).encode(),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_gives_the_same_rows_however_it_is_saved(tmp_path, name):
    rows = read(tmp_path, TABLES[name], name, {"input": "input"} if "json" in name else {})
    assert [(row.id, row.turns, row.metadata) for row in rows] == TABLE


def test_a_single_quoted_column_is_not_taken_for_json(tmp_path):
    data = b'"question"\n"a ""b"""\n"c"\n'
    rows = read(tmp_path, data, "rows.csv", {"input": "question"})
    assert [row.turns for row in rows] == [['a "b"'], ["c"]]
    with pytest.raises(InvalidInput, match="--input-format csv"):
        read(tmp_path, data, "rows.txt", {"input": "question"})


def test_a_datasets_own_model_and_context_stay_metadata(tmp_path):
    [row] = read(tmp_path, b"input,model,context\nWhy?,gpt-2,Long ago", "rows.csv")
    assert (row.model, row.metadata) == (None, {"model": "gpt-2", "context": "Long ago"})


@pytest.mark.parametrize(
    ("data", "columns", "expected"),
    [
        (b"input, answer\nWhy?, 42", {}, [(["Why?"], {"answer": "42"})]),
        (b"input\nmouse\ninput", {}, [(["mouse"], {}), (["input"], {})]),
        (b"input,turns,messages\nWhy?,3,7", {}, [(["Why?"], {"turns": "3", "messages": "7"})]),
        (b'said\n"[""a"", ""b""]"', {"turns": "said"}, [(["a", "b"], {})]),
    ],
)
def test_cells_are_read_as_they_were_meant(tmp_path, data, columns, expected):
    assert [(e.turns, e.metadata) for e in read(tmp_path, data, "a.csv", columns)] == expected


def test_openais_batch_format_keeps_its_instructions_and_sampling(tmp_path):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    chat = {"model": "small", "messages": messages, "max_tokens": 9, "temperature": 0, "n": 1}
    responses = {"model": "small", "instructions": "Be brief.", "input": messages[1:]}
    responses |= {"max_output_tokens": 9, "temperature": 0}
    for url, body in {"/v1/chat/completions": chat, "/v1/responses": responses}.items():
        line = {"custom_id": "r1", "method": "POST", "url": url, "body": body}
        [row] = read(tmp_path, json.dumps(line).encode())
        assert (row.id, row.turns, row.instructions) == ("r1", [["Why?"]], "Be brief.")
        assert (row.model.name, row.sampling) == (
            "small",
            {"max_output_tokens": 9, "temperature": 0},
        )
    with pytest.raises(InvalidInput, match="OpenAI's batch format cannot have 'tools'"):
        read(tmp_path, json.dumps(line | {"body": chat | {"tools": []}}).encode())


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", b"question;answer\nx;y", "no column 'input', but 'question', 'answer'"),
        ("a.csv", b'input\n"a\nb"\nHello, you', "line 4: It has 2 cells"),
        ("a.csv", "input\ncafé".encode("cp1252"), "line 2: This is not UTF-8"),
        ("a.csv", b'input\na\n"b\nc\n', "line 3: This is not CSV"),
        ("a.csv", b"input,x,x\na,b,c", "two columns named 'x'"),
        ("a.csv", b"input,x\n,b", "line 2: The input is empty"),
        ("a.csv", b"", "has no rows"),
        (
            "a.csv",
            b"question,kind\nA mouse?,device\nStdin?,input\nStdout?,output",
            "no column 'input'",
        ),
        ("a.csv", b'question\n"Define\ninput\nplease"\nWhy?', "no column 'input'"),
        ("a.xlsx", b"PK\x03\x04", "Save it as CSV"),
        ("a.json", b'["a", "b",', "after row 2: This is not JSON"),
        ("a.json", b'[{"question": "a"}]', "row 1: .*--input-column"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, name, data, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(tmp_path, data, name)
