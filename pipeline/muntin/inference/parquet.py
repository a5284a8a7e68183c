"""Writing the JSON lines of a batch as Parquet."""

from collections.abc import Iterable
from io import BytesIO
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import json, parquet

from muntin.inference.model import Model


def write_parquet(row_groups: Iterable[bytes], file: BinaryIO, model: Model) -> None:
    """Write each block of JSON lines in `row_groups`, which `model` predicted, as one row group of `file`."""
    schema = _build_schema(model)
    # The only key outside the schema is a page's `timestamp`, which is always null.
    parse_options = json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    with parquet.ParquetWriter(file, schema) as writer:
        for lines in row_groups:
            read_options = json.ReadOptions(block_size=len(lines) + 1)
            writer.write_table(json.read_json(BytesIO(lines), read_options, parse_options))


def _build_schema(model: Model) -> pa.Schema:
    """Derive the table's schema from the fields of `model`, so that it does not depend on what is detected."""
    example_detections = model(np.zeros((1, 1, 3), np.uint8)).create_example()
    detection_type = pa.array(example_detections.to_json()).type
    return pa.schema(
        {
            "image": pa.string(),
            "detections": pa.list_(detection_type),
            "error": pa.string(),
            "frame": pa.int64(),
            "capped": pa.bool_(),
        }
    )
