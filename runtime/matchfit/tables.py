"""Nested tables of settings, and their dotted keys."""

from collections.abc import Mapping
from typing import Any


def merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `overrides` applied. Where both hold a table under one key, those are merged too."""
    merged = dict(base)
    for key, value in overrides.items():
        are_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge_tables(merged[key], value) if are_tables else value
    return merged


def flatten_table(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return `{"a.b": 1}` for `{"a": {"b": 1}}`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flatten_table(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def expand_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return `{"a": {"b": 1}}` for `{"a.b": 1}`. Keys inside the values are left unchanged."""
    expanded: dict[str, Any] = {}
    for dotted_key, value in table.items():
        for key in reversed(dotted_key.split(".")):
            value = {key: value}
        expanded = merge_tables(expanded, value)
    return expanded
