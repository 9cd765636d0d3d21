"""The JSON Schema of a spec's file, which with `extends` may hold only a part of a spec."""

from typing import Any

from hpcstack.spec.models import Spec

Schema = dict[str, Any]
_PARTIAL = "Partial"
_EXTENDS = {
    "type": "string",
    "title": "Extends",
    "description": "A base spec, relative to this file. This file's keys override the base's, and `null` "
    "removes one. A key that is required may be in either.",
}


def whole_spec_schema() -> Schema:
    schema = Spec.model_json_schema()
    return schema | {"properties": {"extends": _EXTENDS, **schema["properties"]}}


def spec_schema() -> Schema:
    """Any file must fit the partial form, and one without `extends` the whole form too."""
    whole = whole_spec_schema()
    models = whole.pop("$defs")
    return _partial(whole) | {
        "if": {"required": ["extends"]},
        "else": whole,
        "$defs": models | {name + _PARTIAL: _partial(model) for name, model in models.items()},
    }


def _partial(schema: Schema) -> Schema:
    """No key is required, and any may be null. The items of lists stay whole, since lists are not merged."""
    partial = {key: value for key, value in schema.items() if key not in ("required", "minProperties")}
    if "$ref" in schema:
        partial["$ref"] += _PARTIAL
    if "anyOf" in schema:
        partial["anyOf"] = list(map(_partial, schema["anyOf"]))
    if "properties" in schema:
        partial["properties"] = {key: _removable(value) for key, value in schema["properties"].items()}
    if isinstance(schema.get("additionalProperties"), dict):
        partial["additionalProperties"] = _removable(schema["additionalProperties"])
    return partial


def _removable(schema: Schema) -> Schema:
    notes = {key: schema[key] for key in ("title", "description", "default") if key in schema}
    rest = {key: value for key, value in schema.items() if key not in notes}
    return notes | {"anyOf": [_partial(rest), {"type": "null"}]}
