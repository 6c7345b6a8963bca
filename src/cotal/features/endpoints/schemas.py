"""JSON Schemas for commands: made from types, named by digest, and held against what is sent and received."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NoReturn

import jsonschema_rs
import msgspec
import rfc8785

from cotal.features.endpoints.contract import CommandSignature, EndpointDescription, Schema
from cotal.wire.commands import Command
from cotal.wire.errors import CotalError
from cotal.wire.names import is_token
from cotal.wire.text import one_line


def schema_of(kind: Any) -> Schema:
    """Gives a type's JSON Schema, with the type's own keys at the top, where a reader looks for them."""
    schema = msgspec.json.schema(kind)
    if "$ref" not in schema:
        return schema
    definitions, reference = schema["$defs"], schema["$ref"]
    root: Schema = definitions[name := reference.rpartition("/")[2]]
    if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
        del definitions[name]
    return {key: value for key, value in root.items() if key != "title"} | (
        {"$defs": definitions} if definitions else {}
    )


def digest_of(schema: Schema) -> str:
    try:
        return f"sha256:{sha256(rfc8785.dumps(schema)).hexdigest()}"
    except (rfc8785.CanonicalizationError, RecursionError) as error:
        raise CotalError(f"A schema has no canonical JSON: {error}.", "contract-invalid") from None


def description_of(endpoint: str, commands: Mapping[Command[Any, Any], str]) -> EndpointDescription:
    """Describes an endpoint. `commands` maps each command to the text that callers are shown."""
    signatures = []
    schemas: dict[str, Schema] = {}
    for command, description in commands.items():
        takes, gives = schema_of(command.args) | {"additionalProperties": False}, schema_of(command.reply)
        signature = CommandSignature(
            name=command.name,
            capability=command.access,
            effect=command.effect,
            targeted=command.targeted,
            input_digest=digest_of(takes),
            output_digest=digest_of(gives),
            description=description,
        )
        signatures.append(signature)
        schemas |= {signature.input_digest: takes, signature.output_digest: gives}
    return EndpointDescription(endpoint=endpoint, commands=tuple(signatures), schemas=schemas)


def verified(described: EndpointDescription, endpoint: str) -> EndpointDescription:
    """Checks that a description is this endpoint's, and that each digest in it matches the schema that it names."""
    genuine = {digest for digest, schema in described.schemas.items() if digest_of(schema) == digest}
    if described.endpoint != endpoint or not all(
        is_token(command.name) and {command.input_digest, command.output_digest} <= genuine
        for command in described.commands
    ):
        raise CotalError(
            f"The description of {endpoint} does not match its digests: fix its server.", "contract-invalid"
        )
    return described


def _never_fetch(uri: str) -> NoReturn:
    raise LookupError("a schema may refer only to itself")


class SchemaValidator:
    """One schema, compiled. It comes from the endpoint, so it may not make us read a file or a URL."""

    def __init__(self, schema: Schema) -> None:
        try:
            self._validator = jsonschema_rs.Draft202012Validator(schema, retriever=_never_fetch)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise CotalError(
                f"The command's schema is not usable: {one_line(str(error))}", "contract-invalid"
            ) from None

    def fault(self, value: Any) -> str | None:
        """Says what is wrong with a value, if anything."""
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            where = ".".join(map(str, error.instance_path))
            return one_line(f"{where}: {error.message}" if where else error.message, 300)
        except ValueError as error:
            return one_line(str(error))
        return None
