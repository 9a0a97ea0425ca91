"""Digests, from which every cache key is derived."""

import json
from typing import Any

import xxhash
from pydantic import BaseModel

from asc_pipeline.schemas.base import Plugin


def digest_bytes(content: bytes) -> str:
    """Return the XXH3-128 digest of `content` as 32 hexadecimal digits."""
    return xxhash.xxh3_128_hexdigest(content)


def compute_digest(value: Any) -> str:
    """Return the digest of JSON values and schemas, whatever the order of a mapping's keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=_get_key_fields)
    return digest_bytes(text.encode())


def _get_key_fields(schema: BaseModel) -> dict[str, Any]:
    """Return the fields of `schema` that determine its digest, under their stored names.

    Defaults are omitted, so a later release can add a setting without invalidating any key. A
    field is stored under its alias if it has one, so its Python name can change too.
    """
    fields = type(schema).model_fields
    values = {
        fields[name].alias or name: value
        for name, value in schema
        if name == "kind" or value != fields[name].default
    }
    if isinstance(schema, Plugin):  # The source's digest identifies the code; its path does not.
        values["target"] = schema.target.rpartition(":")[2]
    return values
