"""The errors for label files that cannot be read at all, and the limits on time and memory."""

import random
import struct
import subprocess
import sys
import zlib

import pytest

import muntin
from muntin import MuntinError
from muntin.data import LabelFileError
from muntin_plugins.datasets.errors import (
    AmbiguousLabelsError,
    LabelSchemaError,
    LabelSyntaxError,
    NoLabelFilesError,
    UnsafeLabelFileError,
)
from support.label_sets import (
    BOX_DATASETS,
    GENERATED_IMAGE,
    POINT_DATASETS,
    REGISTRY,
    YOLO_ROWS,
    assert_contains,
    make_coco_document,
    make_voc_xml,
    write_files,
)
from support.paths import MUNTIN_COMMAND

CSV_HEADER = "file,class,x1,y1,x2,y2\n"
UNCLOSED_QUOTE_CSV = CSV_HEADER + 'a.jpg,cat,1,1,9,9\na.jpg,"dog,1,1,9,9\na.jpg,cat,2,2,9,9\n'
BYTE_INSERTIONS = [b"", b"\0", b"-", b"1e99", b"null", b"[", b'"', b"\xff", b"\n", b",", b"nan", b"/"]
MUTATION_COUNT = 40


@pytest.mark.parametrize(
    ("reader_name", "file_name", "content", "expected_type", "expected_location"),
    [
        ("coco", "a.json", '{"images": [],\n"annotations": [,]}', LabelSyntaxError, 2),
        ("coco", "a.json", {"images": 5, "annotations": []}, LabelSchemaError, None),
        ("cvat", "a.xml", "\n\n<annotations>\n<image></annotations>", LabelSyntaxError, 4),
        ("cvat", "a.xml", '<!DOCTYPE a [<!ENTITY e "x">]><annotations/>', UnsafeLabelFileError, None),
        ("yolo", "data.yaml", "train: .\nnames: [cat}\n", LabelSyntaxError, 2),
        ("yolo", "data.yaml", "- cat\n", LabelSchemaError, None),
        ("csv", "a.csv", UNCLOSED_QUOTE_CSV, LabelSyntaxError, 3),
        ("csv", "a.csv", f"{CSV_HEADER}a.jpg,caf\xe9,1,1,9,9".encode("cp1252"), LabelFileError, 2),
        ("csv", "a.csv", "file,width\na.jpg,9\n", LabelSchemaError, None),
        ("csv", "a.csv", "file,kind,colour,x1,y1,x2,y2\n", AmbiguousLabelsError, None),
        ("deeplabcut", "a.csv", "bodyparts,nose,nose\ncoords,x,x\n", LabelSchemaError, None),
        ("deeplabcut", "a.h5", "?", LabelSyntaxError, None),
        ("sleap", "a.slp", "?", LabelSyntaxError, None),
    ],
)
def test_reader_error_has_type_path_and_location(
    tmp_path, reader_name, file_name, content, expected_type, expected_location
):
    file = write_files(tmp_path, {file_name: content}) / file_name
    reader = REGISTRY.get_entry("dataset", reader_name).load_class()()
    with pytest.raises(expected_type) as caught:
        reader.read(file)
    assert (caught.value.path, caught.value.location) == (file, expected_location)


def test_check_raises_reader_error_unchanged(tmp_path):
    with pytest.raises(LabelSyntaxError) as caught:
        muntin.check(write_files(tmp_path, {"a.csv": UNCLOSED_QUOTE_CSV, "a.jpg": GENERATED_IMAGE}))
    assert str(caught.value).startswith(f"{tmp_path / 'a.csv'}:3: ")


def test_directory_without_files_of_selected_format_is_rejected(tmp_path):
    with pytest.raises(NoLabelFilesError) as caught:
        muntin.check(write_files(tmp_path, BOX_DATASETS["voc"]), format="coco")
    assert caught.value.path == tmp_path


@pytest.mark.parametrize(
    "files", [*BOX_DATASETS.values(), *POINT_DATASETS.values()], ids=[*BOX_DATASETS, *POINT_DATASETS]
)
def test_mutated_file_raises_only_muntin_error(tmp_path, files):
    write_files(tmp_path, files)
    originals = [(tmp_path / name, (tmp_path / name).read_bytes()) for name in files]
    rng = random.Random(0)
    for _ in range(MUTATION_COUNT):
        file, content = rng.choice(originals)
        start = rng.randrange(min(len(content), 900))
        insertion = rng.choice(BYTE_INSERTIONS)
        deleted_count = rng.choice([0, 1, 3, 9999])
        file.write_bytes(content[:start] + insertion + content[start + deleted_count :])
        try:
            assert muntin.check(tmp_path)["images"] > 0
        except MuntinError as error:
            assert str(tmp_path) in str(error)
        file.write_bytes(content)


def write_oversized_png(directory):
    """Write a labelled PNG file whose header declares 400 megapixels."""
    file = write_files(directory, {"a.png": GENERATED_IMAGE, "a.txt": YOLO_ROWS}) / "a.png"
    content = file.read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + content[24:29]
    file.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def write_oversized_json(directory):
    """Write a sparse COCO file of 3 GB."""
    with (write_files(directory, {"a.json": make_coco_document()}) / "a.json").open("r+b") as file:
        file.truncate(3 * 10**9)


def write_yaml_alias_bomb(directory):
    aliases = "".join(f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}, *a{level}]\n" for level in range(40))
    write_files(directory, {"data.yaml": f"a0: &a0 [x, x]\n{aliases}names: *a40"})


def write_xml_entity_bomb(directory):
    entities = "".join(f'<!ENTITY e{level + 1} "&e{level};&e{level};&e{level};">' for level in range(40))
    doctype = f'<!DOCTYPE annotation [<!ENTITY e0 "x">{entities}]>'
    write_files(directory, {"a.xml": doctype + make_voc_xml(file_name="&e40;")})


def write_nested_json(directory):
    write_files(directory, {"a.json": '{"categories": ' + "[" * 10**6})


def write_nested_yaml(directory):
    write_files(directory, {"data.yaml": "names: " + "[" * 10**5})


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is specific to Linux")
@pytest.mark.parametrize(
    ("write_input", "expected_values"),
    [
        (write_oversized_png, ["a.png", "megapixels"]),
        (write_oversized_json, ["a.json", "2,000 MB"]),
        (write_yaml_alias_bomb, ["data.yaml: names"]),
        (write_xml_entity_bomb, ["a.xml", "DOCTYPE"]),
        (write_nested_json, ["a.json", "nested too deeply"]),
        (write_nested_yaml, ["data.yaml", "nested too deeply"]),
    ],
)
def test_oversized_input_is_rejected_within_one_gigabyte_and_ten_seconds(tmp_path, write_input, expected_values):
    write_input(tmp_path)
    command = ["prlimit", f"--data={10**9}", "--cpu=10", *MUNTIN_COMMAND, "check", tmp_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert_contains(process.stdout + process.stderr, *expected_values)
    assert "Traceback" not in process.stderr
