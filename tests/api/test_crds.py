import pytest
import yaml

from grove.api.crds import DEFINITIONS, as_yaml, field_paths, structural_schema

EMBEDDED = (".podSpec", ".templateSpec", ".metrics[]")
each_definition = pytest.mark.parametrize("definition", DEFINITIONS, ids=lambda d: d.kind.kind)


def go_grove_crd(test_data, definition):
    kind = definition.kind
    path = test_data / "go-grove" / "crds" / f"{kind.group}_{kind.plural}.yaml"
    return yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


KEPT_IF_OMITTED = (
    ".spec.replicas",
    ".spec.template.cliques[].spec.replicas",
    ".spec.template.podCliqueScalingGroups[].replicas",
)
"""The webhook fills these in, since a default in the schema would undo the stored value."""


def fields(schema, prefix=""):
    for name, child in schema.get("properties", {}).items():
        yield f"{prefix}.{name}", child, name in schema.get("required", ())
        yield from fields(child, f"{prefix}.{name}")
    if "items" in schema:
        yield from fields(schema["items"], f"{prefix}[]")


@each_definition
def test_every_field_of_go_grove_exists_with_its_type_and_is_no_stricter(test_data, definition):
    (theirs,) = go_grove_crd(test_data, definition)["spec"]["versions"]
    ours = {path: rest for path, *rest in fields(structural_schema(definition.model))}
    compared = [
        field
        for field in fields(theirs["schema"]["openAPIV3Schema"])
        if not any(f"{embedded}." in field[0] for embedded in EMBEDDED)
    ]

    assert len(compared) > 15
    for path, schema, required in compared:
        our_schema, we_require = ours[path]
        assert our_schema["type"] == schema["type"], path
        assert required or not we_require, path
        assert set(schema.get("enum", ())) <= set(our_schema.get("enum", ())), path
        if path in KEPT_IF_OMITTED and definition.kind.kind == "PodCliqueSet":
            assert "default" not in our_schema, path
        elif "default" in schema:
            assert our_schema["default"] == schema["default"], path


@each_definition
def test_names_subresources_and_columns_are_go_groves(test_data, definition):
    theirs, ours = go_grove_crd(test_data, definition)["spec"], definition.manifest()["spec"]
    their_version, our_version = theirs["versions"][0], ours["versions"][0]

    for column in their_version["additionalPrinterColumns"]:
        if ".updateProgress." in column["jsonPath"]:  # These are blank until the first update.
            column["priority"] = 1
        if column["name"] == "Domains":  # Go Grove's path shows only the first level.
            column["jsonPath"] = ".status.domains"

    def columns(version):
        keys = ("name", "type", "jsonPath", "priority")
        return [[column.get(key) for key in keys] for column in version["additionalPrinterColumns"]]

    assert theirs["names"].items() <= ours["names"].items()
    assert theirs["scope"] == ours["scope"]
    assert their_version["subresources"] == our_version["subresources"]
    assert [c for c in columns(our_version) if c in columns(their_version)] == columns(
        their_version
    )


@each_definition
def test_every_field_is_described(definition):
    schema = structural_schema(definition.model)

    assert [path for path, field, _ in fields(schema) if "description" not in field] == [
        ".metadata"
    ]


def test_the_printed_crds_fit_a_client_side_apply():
    for definition in DEFINITIONS:
        text = as_yaml(definition)
        assert yaml.safe_load(text) == definition.manifest()
        assert len(text) < 256 * 1024  # kubectl keeps a copy in an annotation.


def test_min_available_has_no_schema_default_since_the_versions_differ():
    spec = structural_schema(DEFINITIONS[1].model)["properties"]["spec"]

    assert "default" not in spec["properties"]["minAvailable"]
    assert spec["required"] == ["podSpec"]


def test_an_installed_crd_that_would_drop_fields_is_found_out():
    definition = DEFINITIONS[0]
    installed = definition.manifest()
    assert definition.missing_from(installed) == []

    schema = installed["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    del schema["properties"]["spec"]["properties"]["replicas"]
    assert ".spec.replicas" not in set(field_paths(schema))
    assert definition.missing_from(installed) == [".spec.replicas"]

    installed["spec"]["versions"][0]["served"] = False
    assert definition.missing_from(installed) == ["version v1alpha1"]
