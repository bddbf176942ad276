import subprocess
import sys
from pathlib import Path

from google.protobuf import descriptor_pb2
from tritonclient.grpc import service_pb2

from c2conv.serving import schema


def assert_is_part_of(ours, theirs):
    for field in ours.fields:
        other = theirs.fields_by_name[field.name]
        facts = [(f.number, f.type, f.is_repeated) for f in (field, other)]
        assert facts[0] == facts[1], field.full_name
        if field.message_type:
            assert_is_part_of(field.message_type, other.message_type)
        for value in field.enum_type.values if field.enum_type else ():
            assert other.enum_type.values_by_name[value.name].number == value.number


def test_every_field_is_tritonclients():
    theirs = service_pb2.DESCRIPTOR.services_by_name[schema.SERVICE.name]
    assert schema.SERVICE.full_name == theirs.full_name
    for method in schema.SERVICE.methods:
        assert_is_part_of(method.input_type, theirs.methods_by_name[method.name].input_type)
        assert_is_part_of(method.output_type, theirs.methods_by_name[method.name].output_type)


def test_the_descriptor_is_current(tmp_path):
    folder, made = Path(schema.__file__).parent, tmp_path / "made.desc"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{folder}"]
    subprocess.run([*protoc, f"--descriptor_set_out={made}", "inference.proto"], check=True)
    parse = descriptor_pb2.FileDescriptorSet.FromString
    assert parse(made.read_bytes()) == parse((folder / "inference.desc").read_bytes())
