import json

import muntin
from support.predictions import TWO_BLOB_IMAGE


def test_bench_reports_latency_percentiles_and_throughput(trained, tmp_path, cli):
    TWO_BLOB_IMAGE.save(tmp_path / "a.png")
    _, stdout, _ = cli("bench", trained.model, tmp_path, "--seconds", 0.1, "--threads", 1, "--json")
    metrics = json.loads(stdout)
    assert (metrics["image_sizes"], metrics["threads"]) == ([[128, 96]], 1)
    assert 0 < metrics["latency_ms"]["p50"] <= metrics["latency_ms"]["p90"] <= metrics["latency_ms"]["p99"]
    assert metrics["images_per_second"] > 0


def test_bench_without_images_times_noise(trained):
    result = muntin.bench(trained.model, seconds=0.01)
    assert result["image_sizes"] == [(640, 480)]
    assert f"{result['images_per_second']:.1f}" in str(result)
