"""What has been released of the messages and the database stays as it is."""

import re

from bus import schemas
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from stack import ROOT

RELEASED = ROOT / "schemas/released.txt"


def describe_message(message):
    for field in message.fields:
        kind = field.message_type or field.enum_type
        kind = kind.full_name if kind else FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        oneof = f" in {field.containing_oneof.name}" if field.containing_oneof else ""
        yield f"{message.full_name} {field.number} {field.name} {'repeated ' * field.is_repeated}{kind}{oneof}"
    for nested in message.nested_types:
        yield from describe_message(nested)
    for enum in message.enum_types:
        yield from describe_enum(enum)


def describe_enum(enum):
    return (f"{enum.full_name} {value.number} {value.name}" for value in enum.values)


def describe():
    for _, module in sorted(schemas().items()):
        for message in module.DESCRIPTOR.message_types_by_name.values():
            yield from describe_message(message)
        for enum in module.DESCRIPTOR.enum_types_by_name.values():
            yield from describe_enum(enum)
    for name, value in re.findall(r'#define (\w+) "(.+?)"', (ROOT / "schemas/subjects.h").read_text()):
        yield f"{name} {value}"


def test_no_released_field_value_or_subject_has_changed():
    released = {line for line in RELEASED.read_text().splitlines() if not line.startswith("#")}
    present = list(describe())
    assert sorted(released - set(present)) == [], "programs rely on these; add new ones instead"
    assert not (new := "\n".join(line for line in present if line not in released)), f"add to {RELEASED.name}:\n{new}"


def test_a_migration_only_adds():
    """The version before runs beside it, and knows no new column."""
    for path in ROOT.glob("schemas/migrations/*.sql"):
        text = re.sub(r"--.*", "", path.read_text())
        assert not re.search(
            r"\b(DROP|RENAME|TRUNCATE|SET NOT NULL|ADD CONSTRAINT|ALTER (COLUMN )?\w+ TYPE)\b", text
        ), path
        for column in re.findall(r"ADD COLUMN [^,;]+", text):
            assert "NOT NULL" not in column or "DEFAULT" in column, (path, column)
