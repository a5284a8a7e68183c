"""`muntin plugins`."""

import json
import re

import muntin
from muntin.config.pipeline import STAGE_KINDS
from support.plugin_files import write_manual_file


def test_listing_describes_every_built_in_stage_and_setting(cli):
    stages = json.loads(cli("plugins", "--json")[1])
    # The built-in field types need no plugin, so they are not stages.
    assert {stage["kind"] for stage in stages} == set(STAGE_KINDS) - {"field_type"}
    for stage in stages:
        assert stage["distribution"] == "muntin"
        assert stage["summary"]
        assert all(setting["description"] for setting in stage["settings"].values())
    assert re.search(r"select\n  nms \(muntin\): Non-max.*\n +iou: 0.6 +The IoU", cli("plugins")[1])


def test_listing_includes_local_plugins_of_pipeline(tmp_path):
    write_manual_file(tmp_path, "upright.py")
    stages = muntin.plugins(write_manual_file(tmp_path, "people.yaml"))
    (local_stage,) = [stage for stage in stages if stage["distribution"] != "muntin"]
    assert (local_stage["name"], local_stage["distribution"]) == ("upright", "upright.py")
