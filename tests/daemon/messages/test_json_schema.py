import json

import pytest

from lambwatch.daemon.messages.json_schema import MESSAGE_TYPES, generate_json_schema


@pytest.mark.parametrize("topic", MESSAGE_TYPES)
def test_json_schema_every_field_has_description(topic):
    schema = json.loads(generate_json_schema(topic))
    descriptions = {
        (model["title"], name): field.get("description")
        for model in (schema, *schema.get("$defs", {}).values())
        for name, field in model.get("properties", {}).items()
    }
    assert descriptions
    assert [field for field, description in descriptions.items() if not description] == []
