"""The discovery of installed plugins, including broken and conflicting ones."""

import pytest

import muntin
from muntin.config.registry import Registry
from muntin.data.reading.readers import read_labels
from support.plugin_files import write_distribution


def format_plugin(stages):
    """Return the source of a plugin that offers `stages`."""
    return f"import muntin\n@muntin.hookimpl\ndef muntin_stages():\n    return {stages}\n"


@pytest.fixture
def site_directory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def test_registry_is_empty_without_entry_points(monkeypatch):
    monkeypatch.setattr("muntin.config.registry.find_plugin_entry_points", list)
    assert list(Registry()) == []


def test_installed_plugin_is_found(site_directory):
    write_distribution(
        site_directory, "outside", format_plugin({"select": {"mine": "muntin_plugins.select.best:Best"}})
    )
    assert Registry().get_entry("select", "mine").distribution == "outside"


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("crashes", "1 / 0"),
        ("wrong_kind", format_plugin({"selct": {"a": "b:C"}})),
        ("wrong_hook", format_plugin({}).replace("muntin_stages", "muntin_stage")),
    ],
)
def test_broken_plugin_is_logged_and_skipped(site_directory, capsys, name, source):
    write_distribution(site_directory, name, source)
    assert Registry().get_entry("select", "nms").distribution == "muntin"
    assert f"'{name}'" in capsys.readouterr().err


def test_unimportable_stage_is_listed_with_cause_and_skipped(site_directory, blobs):
    write_distribution(site_directory, "lazy", format_plugin({"dataset": {"gone": "no_such_module:Gone"}}))
    (listing,) = [stage for stage in muntin.plugins() if stage["name"] == "gone"]
    assert "no_such_module" in listing["unavailable"]
    assert len(read_labels(blobs, Registry()).images) == 48


def test_duplicate_stage_name_is_rejected(site_directory):
    write_distribution(site_directory, "clashing", format_plugin({"select": {"nms": "a:B"}}))
    with pytest.raises(muntin.PluginError, match=r"muntin and clashing.*'nms'"):
        Registry()
