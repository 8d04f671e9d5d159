import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhpa_adapter.diagnose.files.documents import MAX_BYTES, FileError, read_documents

YAML = "# é\n---\n---\nkind: A\nspec:\n  items:\n    - x: 1  # one\n---\n# nothing\n---\nkind: B\n"
VALUES = [{"kind": "A", "spec": {"items": [{"x": 1}]}}, {"kind": "B"}]


def read(data):
    return read_documents("f.yaml", io.BytesIO(data if isinstance(data, bytes) else data.encode()))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_values_and_lines_survive_however_the_file_was_saved(encoding, newline):
    documents = read(YAML.replace("\n", newline).encode(encoding))
    assert [document.value for document in documents] == VALUES
    assert documents[0].line(("spec", "items", 0, "x")) == 7
    assert documents[0].line(("spec", "absent", "deeper")) == 5
    assert documents[1].line(()) == 11


def test_files_joined_with_their_byte_order_marks():
    assert [d.value for d in read("\ufeffa: 1\n---\n\ufeffb: 2\n")] == [{"a": 1}, {"b": 2}]


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_values_in_a_row(indent):
    values = [{"note": "a/b 🚀"}, *VALUES]
    text = "\n".join(json.dumps(value, indent=indent) for value in values)
    documents = read(text.replace("/", "\\/"))
    assert [document.value for document in documents] == values
    assert '"B"' in text.split("\n")[documents[2].line(("kind",)) - 1]


def test_merges_and_dates():
    (document,) = read("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}\nday: 2026-13-45\n")
    assert document.value["b"] == {"x": 1, "y": 3}
    assert document.value["day"] == "2026-13-45"


LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a: 1\nb: [1, 2\nc: 3\n", r"f.yaml:3: .*from line 2"),
        ("a:\n\tb: 1\n", r"f.yaml:2: .*spaces, not tabs"),
        ("a: 1\nb: {{ .Values.b }}\n", r"f.yaml:2: .*helm template"),
        ("a:\xa01\nb: 2\n", r"f.yaml:2: .*no-break spaces"),
        ("```yaml\na: 1\n```\n", r"f.yaml:1: .*Markdown fence"),
        ("kind: A\nx: 1\nkind: B\n", r"f.yaml:3: .*'kind' is given twice; is a --- missing"),
        ('{"a": 1}\n{\n"b": 1,\n"b": 2}', r"f.yaml:4: .*twice"),
        ("a: 1\nb: *gone\n", r"f.yaml:2: .*alias"),
        ("a: !!python/name:os.getcwd\n", r"f.yaml:1: .*constructor"),
        ("a: !!int x\n", r"f.yaml:1: unreadable value"),
        (b"a: 1\n# caf\xe9\n", r"f.yaml:2: .*save it as UTF-8"),
        ("a: 1".encode("utf-16-le"), r"f.yaml:1: control character"),
        ("[" * 100_000, "limit of 100 levels"),
        ("[" * 101 + "]" * 101, "limit of 100 levels"),
        (LAUGHS, "limit of 500,000 values"),
        ("a: &a [*a]\n", "limit of 500,000 values"),
        (b"#" * (MAX_BYTES + 1), "limit of 8 MiB"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_what_cannot_be_read_is_named(data, message):
    with pytest.raises(FileError, match=message):
        read(data)


@given(st.text("ab1:-[]{},&*!|>'\"#%?=<. \n\t\x85\ufffe", max_size=30))
def test_any_text_is_read_or_refused(text):
    try:
        assert all(document.line(()) >= 1 for document in read(text))
    except FileError as error:
        assert str(error).startswith("f.yaml")  # noqa: PT017
