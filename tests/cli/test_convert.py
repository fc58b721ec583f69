"""`grove convert` on files as people save them."""

import json

import pytest
import yaml

from tests.support.commands import grove
from tests.support.manifests import ROOT

EXAMPLE = ROOT / "examples/lws/chat.yaml"
TEXT = EXAMPLE.read_text()
SETTINGS = """\
# Größen, für später.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}   # as it was written
data:
  on: 'yes'
  script: |+
    echo "#1"

"""


async def test_the_output_validates_and_other_documents_pass_through_unchanged():
    result = await grove("convert", "-", stdin=f"{SETTINGS}---\n{TEXT}".encode())

    kinds = [obj["kind"] for obj in yaml.safe_load_all(result.stdout)]
    assert (result.code, kinds) == (0, ["ConfigMap", "PodCliqueSet", "Service"])
    assert result.stdout.startswith(f"---\n{SETTINGS}---\n")
    assert (await grove("validate", "-", stdin=result.stdout.encode())).code == 0


async def test_the_manual_shows_what_the_command_says_of_the_example():
    said = (await grove("convert", EXAMPLE)).stderr.replace(f"{ROOT}/", "")

    assert f"> chat.yaml\n{said}```" in (ROOT / "docs/lws.md").read_text()


async def test_a_service_in_another_file_is_rewritten_unless_only_sets_are_wanted(tmp_path):
    _, source, service = TEXT.split("---\n")
    (tmp_path / "a-service.yaml").write_text(service)
    (tmp_path / "b-lws.yaml").write_text(source)

    whole, sets = await grove("convert", tmp_path), await grove("convert", "--sets-only", tmp_path)

    new_service, new_set = yaml.safe_load_all(whole.stdout)
    assert new_service["spec"]["selector"]["app.kubernetes.io/part-of"] == "chat"
    assert f"{tmp_path}/a-service.yaml:6: note: spec.selector: " in whole.stderr
    assert list(yaml.safe_load_all(sets.stdout)) == [new_set]


async def test_sets_only_refuses_a_set_whose_service_name_is_taken():
    text = TEXT.replace("name: chat-api", "name: chat-0")

    result = await grove("convert", "--sets-only", "-", stdin=text.encode())

    assert (result.code, result.stdout) == (1, "")
    assert "error: metadata.name: Grove needs this name" in result.stderr


def as_list(text):
    items = [obj for obj in yaml.safe_load_all(text) if obj]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent="\t").encode()


@pytest.mark.parametrize(
    "content",
    [TEXT.replace("\n", "\r\n").encode("utf-8-sig"), TEXT.encode("utf-16"), as_list(TEXT)],
    ids=["Windows", "UTF-16", "a list in JSON"],
)
async def test_a_file_as_people_save_it_gives_the_same_output(content):
    clean = await grove("convert", EXAMPLE)

    assert (await grove("convert", "-", stdin=content)).stdout == clean.stdout != ""


async def test_what_is_left_out_is_reported_with_file_and_line():
    text = TEXT.replace("size: 2\n", "size: 2 # Two nodes.\n").replace(
        "  replicas: 2\n",
        "  replicas: 2\n  networkConfig:\n    subdomainPolicy: UniquePerReplica\n",
    )

    result = await grove("convert", "-", stdin=text.encode())

    assert result.code == 0
    assert "<stdin>:10: warning: spec.networkConfig.subdomainPolicy: " in result.stderr
    assert "<stdin>:12: note: the new object lacks 1 line of comments" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("size: 2", "size: two", "<stdin>:10: error: spec.leaderWorkerTemplate.size: must be"),
        ("- port: 30000", "- port: [", "error: not valid YAML"),
    ],
)
async def test_an_error_in_any_document_leaves_no_output_to_apply(old, new, finding):
    result = await grove("convert", "-", stdin=TEXT.replace(old, new).encode())

    assert (result.code, result.stdout) == (1, "")
    error, summary = result.stderr.splitlines()
    assert (finding in error, summary) == (True, "grove: found 1 error")


@pytest.mark.parametrize(
    ("content", "ending"),
    [
        (b"", "input.yaml"),
        ((ROOT / "examples/single-node.yaml").read_bytes(), "input.yaml, only PodCliqueSet"),
        (b"name,size\nchat,2\n---\nmore\n", "which has an apiVersion and a kind"),
        (b"\x89PNG\r\n\x1a\n\0\0", "save the file as UTF-8"),
    ],
)
async def test_a_file_with_neither_kind_gets_one_line(tmp_path, content, ending):
    (tmp_path / "input.yaml").write_bytes(content)

    result = await grove("convert", tmp_path / "input.yaml")

    assert result.complaint().startswith("grove: found no LeaderWorkerSet or DisaggregatedSet in ")
    assert result.complaint().endswith(ending)
    assert result.stdout == ""
