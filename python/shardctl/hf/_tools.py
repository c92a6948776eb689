"""Tools and their calls without the nulls of Parquet, which gives each object the members that any has."""

from typing import Any

_EITHER = "may be a value, or a member that a table has added: store the column as JSON text"


def without_added_nulls(tools: Any) -> Any:
    """A schema can mean null only as a default or a const. If it has no other, no table has added any."""

    def cleaned(value: Any, keeps_values: bool) -> Any:
        if isinstance(value, list):
            return [cleaned(each, keeps_values) for each in value]
        if not isinstance(value, dict):
            return value
        is_schema = any(isinstance(value.get(name), str | list) for name in ("type", "anyOf", "oneOf", "description"))
        kept = ("default", "const") if keeps_values and is_schema else ()
        if not keeps_values and is_schema and value.get("default", 0) is None and _allows_null(value):
            raise ValueError(f"a default of null in tools {_EITHER}")
        return {name: cleaned(v, keeps_values) for name, v in value.items() if v is not None or name in kept}

    return tools if cleaned(tools, True) == tools else cleaned(tools, False)


def call_without_added_nulls(call: Any, tools: Any) -> Any:
    """Drops the null arguments that the tool would not take."""
    call = {name: value for name, value in call.items() if value is not None}
    if "function" in call:
        return {**call, "function": call_without_added_nulls(call["function"], tools)}
    functions = [tool.get("function", tool) for tool in tools or () if isinstance(tool, dict)]
    schema = next(
        (f.get("parameters") or {"properties": {}} for f in functions if f.get("name") == call.get("name")), {}
    )
    return {**call, "arguments": _arguments(call.get("arguments", {}), schema)}


def _arguments(value: Any, schema: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_arguments(each, schema.get("items", {})) for each in value]
    if not isinstance(value, dict):
        return value
    declared = schema.get("properties", {name: {} for name in value})
    for name, member in value.items():
        if member is None and name in declared and _allows_null(declared[name]):
            raise ValueError(f"the null argument {name!r} of a tool call {_EITHER}")
    return {name: _arguments(member, declared.get(name, {})) for name, member in value.items() if member is not None}


def _allows_null(schema: dict[str, Any]) -> bool:
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(_allows_null, choices))
    return bool(schema.get("nullable")) or "null" in (schema.get("type") or "null")
