"""Atomic file output."""

import pytest

from muntin import OutputExistsError
from muntin.io.files import create_directory_atomically, open_new_file, write_atomically


def test_write_follows_dangling_symlink_but_replaces_one_to_a_file(tmp_path):
    (tmp_path / "first.onnx").write_bytes(b"first")
    for link_name, target in [("new", "disk/rows"), ("current.onnx", "first.onnx")]:
        link_path = tmp_path / link_name
        link_path.symlink_to(target)
        write_atomically(link_path, b"second")
        assert link_path.read_bytes() == b"second"
    assert (tmp_path / "disk/rows").read_bytes() == b"second"
    assert (tmp_path / "first.onnx").read_bytes() == b"first"


def test_write_accepts_longest_name_and_keeps_permissions(tmp_path):
    path = tmp_path / ("鱼" * 85)
    path.touch(0o600)
    write_atomically(path, b"content")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"content", 0o600)


def test_file_created_during_write_is_not_replaced(tmp_path):
    with pytest.raises(OutputExistsError), open_new_file(tmp_path / "a"):
        (tmp_path / "a").write_text("concurrent")
    with pytest.raises(OutputExistsError), create_directory_atomically(tmp_path) as partial_directory:
        (partial_directory / "a").write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["concurrent"]
