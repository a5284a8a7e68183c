import json

import jsonschema
from ruamel.yaml import YAML

import muntin
from muntin.config.registry import Registry
from support.example_pipeline import EXAMPLE_PIPELINE
from support.paths import REPOSITORY_ROOT


def test_shipped_schema_is_current():
    shipped_schema = json.loads((REPOSITORY_ROOT / "pipeline/muntin/pipeline.schema.json").read_text())
    assert shipped_schema == muntin.schema(), "run `make generated`"


def test_schema_accepts_presets_and_run_files_and_rejects_misspelt_names(trained):
    validator = jsonschema.Draft202012Validator(muntin.schema())
    parse_yaml = YAML(typ="safe", pure=True).load
    for source in [EXAMPLE_PIPELINE, trained.pipeline_path, *Registry().presets.values()]:
        validator.validate(parse_yaml(source))
    for old_text, new_text in [("iou:", "io:"), ("mixed", "mixd"), ("use: nms", "use: grid"), ("predict", "predcit")]:
        assert not validator.is_valid(parse_yaml(EXAMPLE_PIPELINE.replace(old_text, new_text)))
