"""Reading DeepLabCut's labelled data from HDF5. h5py reads the arrays, because pandas would unpickle attributes."""

from pathlib import Path
from typing import Any

import numpy as np

from muntin.data import head, report_missing_extra
from muntin_plugins.datasets.errors import LabelSyntaxError, UnsafeLabelFileError
from muntin_plugins.datasets.sniffing import has_hdf5_signature

HDF_SUFFIXES = {".h5", ".hdf5"}
HDF_GROUP_NAME = "df_with_missing"
"""The key under which DeepLabCut stores its table."""
_MAX_CELL_COUNT = 10**8


def is_deeplabcut_hdf(file: Path) -> bool:
    """Return whether `file` is an HDF5 file with the name of DeepLabCut's group near its start."""
    prefix = head(file)
    return has_hdf5_signature(prefix) and HDF_GROUP_NAME in prefix


def read_hdf_rows(file: Path) -> list[list[str]]:
    """Read the table in `file`, which must have pandas' `fixed` layout, as the rows of the equivalent CSV file."""
    with report_missing_extra("DeepLabCut's HDF5"):
        import h5py

    try:
        with h5py.File(file, "r") as store:
            group = store[HDF_GROUP_NAME]
            if "table" in group:
                raise UnsafeLabelFileError(
                    file,
                    "has the layout of a video's predictions, whose column names are pickled, which is unsafe to read. "
                    "Use the CSV file of the same table.",
                )
            cell_count = sum(dataset.size for dataset in group.values())
            if cell_count > _MAX_CELL_COUNT:
                reason = f"has {cell_count:,} cells, and the limit is {_MAX_CELL_COUNT:,}. Split it."
                raise UnsafeLabelFileError(file, reason)
            return _read_data_frame(group)
    except (OSError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise LabelSyntaxError(file, f"is not a valid DeepLabCut table: {error}. Use its CSV file.") from error


def _read_data_frame(group: Any) -> list[list[str]]:
    """Return the header rows and the data rows of the pandas DataFrame in the HDF5 `group`.

    pandas stores the columns in one block for each data type, each with its own column index.
    """
    block_names = [f"block{index}" for index in range(int(group.attrs["nblocks"]))]
    columns = []
    for block_name in block_names:
        columns += _read_index(group, f"{block_name}_items")
    rows = []
    for level, cells in enumerate(zip(*columns, strict=True)):
        title = group[f"axis0_level{level}"].attrs["name"].decode()
        rows.append([title, *cells])
    values = np.hstack([group[f"{block_name}_values"][()].astype(float) for block_name in block_names])
    for path_parts, row_values in zip(_read_index(group, "axis1"), values.tolist(), strict=True):
        rows.append(["/".join(path_parts), *map(str, row_values)])
    return rows


def _read_index(group: Any, name: str) -> list[tuple[str, ...]]:
    """Read the pandas Index or MultiIndex `name` from `group`, as a tuple of its levels' values for each entry."""
    if name in group:
        return [(text,) for text in _read_strings(group[name])]
    levels = []
    for level in range(int(group.attrs[f"{name}_nlevels"])):
        level_values = _read_strings(group[f"{name}_level{level}"])
        codes = group[f"{name}_label{level}"][()]
        levels.append([level_values[code] for code in codes])
    return list(zip(*levels, strict=True))


def _read_strings(dataset: Any) -> list[str]:
    """Read the HDF5 `dataset`, which must hold byte strings or integers, as text."""
    if dataset.dtype.kind not in "Siu":
        raise ValueError(f"{dataset.name} has the type {dataset.dtype}, and must hold text or integers")
    return [value.decode() if isinstance(value, bytes) else str(value) for value in dataset[()].tolist()]
