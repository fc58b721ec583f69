"""Files are read as the real kubectl reads them."""

import codecs
import json

import pytest

from grove.cli.manifests import FileProblem, objects_in
from grove.sandbox import SandboxError

HEAD = "apiVersion: test.io/v1\nkind: Thing\nmetadata: {name: t}\n"
THING = {"apiVersion": "test.io/v1", "kind": "Thing", "metadata": {"name": "t"}, "text": "é 😀"}
PLAIN = f"{HEAD}text: é 😀\nscript: |\n  one\n  two\n"
SCALARS = [
    "y",
    "n",
    "Y",
    "yes",
    "NO",
    "on",
    "Off",
    "oN",
    "true",
    "TRUE",
    "tRUE",
    "~",
    "null",
    "Null",
    "010",
    "09",
    "0o17",
    "0x1F",
    "0b11",
    "1_000",
    "_1",
    "+1",
    "-0",
    "1.0",
    "1.50",
    ".5",
    "1e3",
    "1E-2",
    "1.",
    "12:30",
    "2030-01-01",
    "2030-01-01T00:00:00Z",
    "1.2.3",
    "500m",
    "9223372036854775807",
    "'010'",
    '"y"',
    "=",
    "<<",
    "0x",
    "1e",
]

READABLE = {
    "plain": PLAIN.encode(),
    "BOM": codecs.BOM_UTF8 + PLAIN.encode(),
    "CRLF": f"{PLAIN}---\n{PLAIN}".replace("\n", "\r\n").encode(),
    "PowerShell": codecs.BOM_UTF16_LE
    + f"{PLAIN}---\n{PLAIN}".replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + PLAIN.encode("utf-16-be"),
    "replacement character": f"{HEAD}a: \N{REPLACEMENT CHARACTER}\n".encode(),
    "joined files with BOMs": f"\N{BOM}{PLAIN}---\n\N{BOM}{PLAIN}".encode(),
    "tab after a key": f"{HEAD}a:\t1\n".encode(),
    "documents": f"# Top\n---\n{PLAIN}--- # Next\n---\n# Nothing\n---  \n{PLAIN}...\n".encode(),
    "JSON": json.dumps(THING, indent="\t").encode(),
    "JSON stream": (json.dumps(THING) + json.dumps(THING, ensure_ascii=False)).encode(),
    "JSON in UTF-16": json.dumps(THING, ensure_ascii=False).encode("utf-16"),
    "JSON with a BOM and CRLF": json.dumps(THING, indent=2)
    .replace("\n", "\r\n")
    .encode("utf-8-sig"),
    "JSON that is not YAML": rb'''{"apiVersion"
        : "v1", "kind": "T", "a": ["\/\ud83d", "'''
    + b'\x7f", 2.0, -1e-2, 1E3, true, null, {}], "<<": 1}',
    "JSON, then YAML": f"{json.dumps(THING)}\n---\n{PLAIN}".encode(),
    "YAML in braces": b"{apiVersion: v1, kind: Thing, a: yes}",
    "JSON as documents": f"---\n{HEAD}---\n{json.dumps(THING, ensure_ascii=False)}\n".encode(),
    "List": json.dumps({"apiVersion": "v1", "kind": "List", "items": [THING, THING]}).encode(),
    "typed list": b"apiVersion: test.io/v1\nkind: ThingList\nitems: [{metadata: {name: t}}]",
    "anchors": f"{HEAD}a: &a {{p: 1, q: [2]}}\nb: *a\nc: {{<<: *a, p: 3}}\n".encode(),
    "anchor defined again": f"{HEAD}a: &a 1\nb: *a\nc: &a 2\nd: *a\n".encode(),
    "merge order": f"{HEAD}a: &a {{p: 1}}\nb: &b {{p: 2}}\nc: {{p: 3, <<: [*a, *b]}}\n".encode(),
    "repeated key": f"{HEAD}a: 1\na: 2\n".encode(),
    "odd keys": f"{HEAD}a: {{1: a, y: b, 1.5: c, '<<': d}}\n".encode(),
    "tags": f"{HEAD}a: !!str 1\nb: !!int '2'\nc: !mine '5'\nd: !mine 6\ne: ! 7\n".encode(),
    "scalars": (HEAD + "values:\n" + "".join(f"- {each}\n" for each in SCALARS)).encode(),
}

UNREADABLE = {
    "tab": (f"{HEAD}a:\n\tb: 1\n", 5, "indent with spaces, not tabs"),
    "indentation": (f"{HEAD}---\n{HEAD}a:\n    b: 1\n  c: 2\n", 10, "not valid YAML"),
    "pasted": (f"{HEAD}a:\N{NO-BREAK SPACE}1\nb: 2\n", 5, "replace the no-break spaces"),
    "fenced": (f"```yaml\n{HEAD}```\n", 1, "remove the Markdown fence"),
    "open quote": (f"{HEAD}a: 'b\n", 5, "from line 4"),
    "foreign anchor": (f"{HEAD}a: &a 1\n---\n{HEAD}b: *a\n", 9, "undefined alias 'a'"),
    "circular anchor": (f"{HEAD}a: &a [*a]\n", 4, "contains itself"),
    "infinity": (f"{HEAD}a: .inf\n", 4, "put it in quotes"),
    "control character": (f"{HEAD}a: \x07\n", 4, "has a control character"),
    "Helm template": (f"{HEAD}a: {{{{ .Values.a }}}}\n", 4, "render it first"),
    "crowded separator": (f"{HEAD}--- {json.dumps(THING)}\n", 4, "only a comment may follow"),
    "no kind": ("# Top\napiVersion: v1\n", 2, "the object has no kind"),
    "prose": ("Hello\n", 1, "is not a Kubernetes object"),
    "multiplying anchors": (
        HEAD
        + "a0: &a0 1\n"
        + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
        11,
        "its aliases expand to more than",
    ),
    "abyss": (f"{HEAD}a: {'[' * 20_000}{']' * 20_000}\n", 4, "nest"),
    "abyss in JSON": ('{"a":\n' + "[" * 200_000 + "]" * 200_000 + "}", 2, "nest"),
    "YAML after a JSON stream": (
        f"{json.dumps(THING)}\n" * 2 + f"---\n{HEAD}",
        3,
        "not valid JSON",
    ),
    "JSON with a comment": ('{\n// Mine\n"apiVersion": "v1"}', 3, "JSON has no comments"),
    "JSON without a comma": ('{"apiVersion": "v1",\n"kind": "T"\n"a": 1}', 3, "expected ','"),
}


async def read_by_kubectl(sandbox, content):
    """Without a server, kubectl prints objects only after changing them, so it changes nothing."""
    printed = await sandbox.kubectl(
        "patch", "--local", "-f-", "-ojson", "--type=json", "-p[]", stdin=content
    )
    return [json.loads(f"{each}}}") for each in printed.split("\n}\n")[:-1]]


def errors_in(content):
    return [each for each in objects_in(content) if isinstance(each, FileProblem) and each.fatal]


@pytest.mark.parametrize("content", READABLE.values(), ids=READABLE)
async def test_what_kubectl_reads_has_the_same_values(sandbox, content):
    expected = await read_by_kubectl(sandbox, content)

    values = [each.value for each in objects_in(content) if not isinstance(each, FileProblem)]

    assert errors_in(content) == []
    assert values
    # As text, since True equals 1 in Python.
    assert json.dumps(values, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize(("text", "line", "cause"), UNREADABLE.values(), ids=UNREADABLE)
async def test_what_kubectl_refuses_is_refused_at_its_line(sandbox, text, line, cause):
    (error,) = errors_in(text.encode())

    assert cause in error.message
    assert error.line == line
    with pytest.raises(SandboxError):
        await read_by_kubectl(sandbox, text.encode())


def test_a_key_that_kubectl_silently_loses_is_warned_about():
    warning, _ = objects_in(READABLE["repeated key"])

    assert warning == FileProblem(5, "'a' is set twice, and only this one counts", fatal=False)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (f"{HEAD}a: café\n".encode("cp1252"), 4),
        (f"{HEAD}a: b".encode("utf-16")[:-1], 4),
        (HEAD.encode("utf-16-le"), 1),
    ],
    ids=["Windows-1252", "cut UTF-16", "UTF-16 without a BOM"],
)
def test_text_that_cannot_be_decoded_is_refused_at_its_line(content, line):
    (error,) = objects_in(content)

    assert (error.line, error.fatal) == (line, True)
    assert error.message.endswith("save the file as UTF-8")


@pytest.mark.parametrize("rest", [None, f"---\na: [\n--- # Next\n{HEAD}b: 1"], ids=["JSON", "YAML"])
def test_fields_have_their_lines_after_json_objects_and_bad_documents(rest):
    first = json.dumps(THING | {"a": ['"{[', -1.5e-9, {}], "b": 1}, indent=1)
    text = f"{first}\n{rest or first}\n"

    found = [node for node in objects_in(text.encode()) if not isinstance(node, FileProblem)]

    lines = [number for number, line in enumerate(text.split("\n"), 1) if "b" in line]
    assert [node.line_of("b") for node in found] == lines


@pytest.mark.parametrize("depth", [101, 400, 900])
@pytest.mark.parametrize("start", ["", "---\n"], ids=["JSON", "YAML"])
def test_nesting_is_limited_whichever_parser_reads_it(start, depth):
    (error,) = objects_in(f'{start}{{"a": {"[" * depth}{"]" * depth}}}'.encode())

    assert "nested more than 100 levels deep" in error.message
