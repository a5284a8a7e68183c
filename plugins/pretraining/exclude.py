"""Mark the corpus images that are copies or near-duplicates of benchmark images, so that training skips them.

python -m pretraining.exclude CORPUS_DIRECTORY BENCHMARK_DIRECTORY
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from muntin.data import IMAGE_SUFFIXES, ImageIndex


def mark_near_duplicates(corpus_directory: Path, benchmark_directory: Path) -> None:
    """Write excluded-NAME.npy for each shard, with True for each image that matches one under `benchmark_directory`."""
    paths = [path for path in benchmark_directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES]
    index = ImageIndex.from_images(paths)
    for thumbnails_path in sorted(corpus_directory.glob("thumbnails-*.npy")):
        thumbnails = np.load(thumbnails_path)
        is_excluded = np.array([index.contains_near_duplicate(Image.fromarray(pixels)) for pixels in thumbnails])
        np.save(thumbnails_path.with_name(thumbnails_path.name.replace("thumbnails", "excluded")), is_excluded)
        print(f"{thumbnails_path.name}: {is_excluded.sum()} of {len(thumbnails)} match one of {len(paths)} images.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus_directory", type=Path)
    parser.add_argument("benchmark_directory", type=Path)
    options = parser.parse_args()
    mark_near_duplicates(options.corpus_directory, options.benchmark_directory)


if __name__ == "__main__":
    main()
