"""Listing directories."""

import os

from muntin.io.directories import walk_directories


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_relative_paths(root, depth=None):
    paths = []
    for listing in walk_directories(root, depth):
        paths += [(listing.path / name).relative_to(root).as_posix() for name in listing.file_names]
    return paths


def test_walk_is_breadth_first_up_to_depth_without_hidden_entries(tmp_path):
    create_files(tmp_path, "z.txt", "a/deep/1.txt", "a/2.txt", "b/1.txt", ".hidden/1.txt", "__MACOSX/1.txt", "._z.txt")
    assert list_relative_paths(tmp_path) == ["z.txt", "a/2.txt", "b/1.txt", "a/deep/1.txt"]
    assert list_relative_paths(tmp_path, depth=1) == ["z.txt"]
    assert list_relative_paths(tmp_path, depth=2) == ["z.txt", "a/2.txt", "b/1.txt"]


def test_walk_follows_links_once_and_ignores_cycles(tmp_path):
    create_files(tmp_path, "root/real/a.png", "outside/b.png")
    root = tmp_path / "root"
    links = {"alias": "real", "external": "../outside", "real/parent": "..", "c.png": "real/a.png"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    assert list_relative_paths(root) == ["c.png", "real/a.png", "external/b.png"]


def test_walk_reports_broken_links_and_unreadable_directories(tmp_path, monkeypatch):
    scandir = os.scandir

    def scandir_with_locked_directory(path):
        if path.name == "locked":  # A directory's mode does not restrict the root user.
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    create_files(tmp_path, "locked/a.png", "open/b.png")
    (tmp_path / "drive").symlink_to("unmounted")
    (tmp_path / "loop.png").symlink_to("loop.png")
    os.mkfifo(tmp_path / "pipe.png")
    monkeypatch.setattr(os, "scandir", scandir_with_locked_directory)
    reported_paths = [problem.split(":")[0] for listing in walk_directories(tmp_path) for problem in listing.problems]
    assert reported_paths == [str(tmp_path / name) for name in ("drive", "loop.png", "locked")]
    assert list_relative_paths(tmp_path) == ["open/b.png"]
