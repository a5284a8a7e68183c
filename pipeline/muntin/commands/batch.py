from pathlib import Path

from muntin.commands.options import MinScore, ModelFile, Overwrite, Provider
from muntin.utils.types import PathLike


def batch(
    model: ModelFile,
    *inputs: PathLike,
    out: PathLike,
    overwrite: Overwrite = False,
    address: str | None = None,
    workers: int | None = None,
    min_score: MinScore = None,
    provider: Provider = "cpu",
) -> Path:
    """Predict on many images, locally or on a Ray cluster, and write a table with a row for each.

    An image that cannot be read gets a row with its error, and the command fails once the file is written.

    Args:
        inputs: Images, and directories of them. On a cluster, every node must see them at the same path.
        out: A .parquet or .jsonl file.
        address: A Ray cluster's head node as HOST:PORT, or auto. By default this machine's threads are used.
        workers: The maximum number of cores to use. By default all.
    """
    from muntin.inference.batch import BatchJob

    job = BatchJob(model_path=model, min_score=min_score, workers=workers, provider=provider, address=address)
    job.write_table(inputs, Path(out), overwrite)
    return Path(out)
