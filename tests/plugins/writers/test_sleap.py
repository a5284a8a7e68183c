import os
from pathlib import Path

import pytest
import sleap_io

import muntin

DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")


@pytest.mark.skipif(not DESCRIPTOR_DIRECTORY.is_dir(), reason="it lists the open files in /proc")
def test_sleap_io_gets_path_that_is_not_open(point_labels, tmp_path, monkeypatch):
    """sleap-io unlinks the path first, which Windows refuses for an open file."""
    save_slp = sleap_io.save_slp
    open_states = []

    def record_and_save(labels, path, **options):
        open_states.append(path in map(os.path.realpath, DESCRIPTOR_DIRECTORY.iterdir()))
        save_slp(labels, path, **options)

    monkeypatch.setattr(sleap_io, "save_slp", record_and_save)
    output_file = muntin.convert(point_labels, to="sleap", out=tmp_path / "out/a.slp")
    assert open_states == [False]
    assert list(output_file.parent.iterdir()) == [output_file]
    (frame,) = sleap_io.load_slp(output_file)
    assert (frame.image.shape[:2], len(frame.user_instances)) == ((50, 100), 1)
