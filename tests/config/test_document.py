"""Parsing the YAML of a pipeline file."""

import pytest

from muntin.config.document import MAX_VALUE_COUNT
from muntin.config.resolver import PipelineResolver
from muntin.utils.errors import InvalidPipelineError
from support.example_pipeline import EXAMPLE_PIPELINE, load_pipeline


def test_file_is_parsed_as_yaml_1_2(tmp_path):
    pipeline = load_pipeline(tmp_path, EXAMPLE_PIPELINE + "train: {lr: 1e-3}\ndata: {classes: [yes, no, on, off, 7]}")
    assert pipeline.train.lr == 0.001
    assert pipeline.data.classes == ["yes", "no", "on", "off", "7"]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("", id="empty"),
        pytest.param("- a", id="list"),
        pytest.param("text", id="scalar"),
        pytest.param("model: !!python/object/apply:os.getcwd []", id="python tag"),
        pytest.param("a: &a [*a]", id="cycle"),
        pytest.param("[" * 5000, id="deep nesting"),
        pytest.param("? [a]\n: b", id="list as key"),
        pytest.param("\0", id="null byte"),
    ],
)
def test_text_that_is_not_a_pipeline_is_rejected(tmp_path, text):
    with pytest.raises(InvalidPipelineError) as error:
        load_pipeline(tmp_path, text)
    assert str(error.value).startswith(str(tmp_path / "pipeline.yaml"))


@pytest.mark.parametrize(("inserted_text", "expected_text"), [("  anchors: grid\n", '"anchors"'), ("\t", "YAML")])
def test_duplicate_key_or_tab_is_reported_at_its_line(tmp_path, inserted_text, expected_text):
    with pytest.raises(InvalidPipelineError, match=expected_text) as error:
        load_pipeline(tmp_path, EXAMPLE_PIPELINE.replace("predict:", f"{inserted_text}predict:"))
    assert str(error.value).startswith(f"{tmp_path / 'pipeline.yaml'}:6: ")


def test_nested_aliases_are_rejected_at_the_value_limit(tmp_path):
    lines = ["a0: &a0 [x, x]"]
    for depth in range(1, 12):
        aliases = ", ".join([f"*a{depth - 1}"] * 9)
        lines.append(f"a{depth}: &a{depth} [{aliases}]")
    with pytest.raises(InvalidPipelineError, match=f"{MAX_VALUE_COUNT:,}"):
        load_pipeline(tmp_path, "\n".join(lines))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_on_windows_gives_the_same_pipeline(tmp_path, encoding):
    path = tmp_path / "windows.yaml"
    path.write_bytes((EXAMPLE_PIPELINE + "train:\n  # lr: 1\n").replace("\n", "\r\n").encode(encoding))
    assert PipelineResolver(path).pipeline.model_dump() == load_pipeline(tmp_path, EXAMPLE_PIPELINE).model_dump()
