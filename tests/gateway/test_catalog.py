"""Tools for whose sake a strict client would refuse the whole list."""

import json

import pytest
from msgspec import Raw

from atenea.gateway.client.catalog import Catalog
from atenea_wire.mcp import rpc

OBJECT = {"type": "object"}


def catalog(**members):
    found = Catalog()
    found.add(Raw(json.dumps({"name": "t", "inputSchema": OBJECT} | members)), over_http=False)
    return found


def test_nulls_and_boolean_schemas_are_restated():
    found = catalog(
        inputSchema=OBJECT | {"properties": {"any": True}, "required": None, "default": None},
        outputSchema=OBJECT | {"properties": None},
        annotations={"title": None, "readOnlyHint": True},
        **dict.fromkeys(("title", "description", "icons", "_meta")),
    )

    assert json.loads(rpc.encode(found.tools["t"].fields)) == {
        "name": "t",
        "inputSchema": OBJECT | {"properties": {"any": {}}, "default": None},
        "outputSchema": OBJECT,
        "annotations": {"readOnlyHint": True},
    }


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("inputSchema", OBJECT | {"required": True}),
        ("inputSchema", OBJECT | {"properties": []}),
        ("inputSchema", OBJECT | {"properties": {"a": "string"}}),
        ("outputSchema", OBJECT | {"required": [1]}),
        ("annotations", {"readOnlyHint": "yes"}),
        ("title", 1),
    ],
)
def test_a_member_of_the_wrong_type_is_named(key, value):
    found = catalog(**{key: value})

    assert not found.tools and key in found.withheld["t"]
