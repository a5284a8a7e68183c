"""The HTTP application, called in this process without a socket."""

import asyncio
from io import BytesIO

import jsonschema
import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import muntin
from muntin.serving.routes import create_app
from muntin.serving.service import FIRST_PAGE_NOTE, DetectionService, RequestLimits
from support.files import encode_image
from support.model_files import copy_with_metadata
from support.predictions import TWO_BLOB_IMAGE, load_shared_model
from support.stream_servers import expect_no_connection
from support.structures import assert_same_detections
from support.tiff_files import encode_tiff

PNG = encode_image(TWO_BLOB_IMAGE)
LIMITS = RequestLimits(queue_size=0, max_megabytes=1, max_megapixels=64)


def create_client(model, token=None):
    return TestClient(create_app(DetectionService(model, 1, LIMITS, token)))


@pytest.fixture(scope="module")
def model(trained):
    return load_shared_model(trained.model)


@pytest.fixture(scope="module")
def client(model):
    with create_client(model) as client:
        yield client


def test_raw_and_multipart_uploads_give_the_json_of_predict(client, model):
    exif = Image.Exif()
    exif[0x112] = 6
    curl_headers = {"Content-Type": "application/x-www-form-urlencoded"}
    for request_options, expected_name in [
        ({"content": PNG}, "upload"),
        ({"content": PNG, "headers": curl_headers}, "upload"),
        ({"content": encode_image(TWO_BLOB_IMAGE.rotate(90, expand=True), exif=exif)}, "upload"),
        ({"files": {"any name": ("새 <b>.png", PNG)}}, "새 <b>.png"),
    ]:
        body = client.post("/predict", **request_options).json()
        assert list(body) == ["image", "detections"]
        assert body["image"] == expected_name
        assert_same_detections(body["detections"], model(TWO_BLOB_IMAGE).to_json())
    assert len(client.post("/predict?min_score=0", content=PNG).json()["detections"]) > 2


@pytest.mark.parametrize(
    ("request_options", "expected_status", "expected_text"),
    [
        ({"content": b""}, 422, "not an image"),
        ({"content": PNG[:2000]}, 422, "truncated"),
        ({"content": __file__.encode()}, 422, "not an image"),
        ({"content": encode_tiff(np.zeros((4, 4, 5), np.float32))}, 422, "5 bands"),
        ({"content": encode_image(Image.new("1", (9000, 9000)))}, 413, "81 megapixels"),
        ({"content": encode_image(Image.new("1", (3_000_000, 1)))}, 422, "3,000,000"),
        ({"content": PNG, "params": {"min_score": 2}}, 422, "min_score"),
        ({"content": PNG, "params": {"min_score": "nan"}}, 422, "min_score"),
        ({"files": {"a": PNG}, "data": {"min_score": "0.5"}}, 400, "?min_score="),
        ({"files": {"a": PNG, "b": PNG}}, 400, "files"),
        ({"files": {"a": (None, "text")}}, 400, "curl -F"),
        ({"files": {"a": bytes(1_100_000)}}, 413, "Too Large"),
        ({"content": b"--x--nonsense", "headers": {"Content-Type": "multipart/form-data; boundary=y"}}, 400, "detail"),
    ],
)
def test_bad_request_is_rejected_and_frees_its_slot(client, request_options, expected_status, expected_text):
    response = client.post("/predict", **request_options)
    assert response.status_code == expected_status
    assert expected_text in response.text
    assert client.post("/predict", content=PNG).status_code == 200


def test_url_in_the_body_is_not_fetched(client):
    with expect_no_connection() as address:
        assert client.post("/predict", json={"url": f"http://{address}/a.png"}).status_code == 422


def test_stalled_upload_times_out_and_frees_its_slot(model):
    app = create_app(DetectionService(model, 1, RequestLimits(0, 1, 1, upload_timeout_seconds=0.05), None))

    async def withhold_body(scope, receive, send):
        await app(scope, asyncio.Event().wait, send)

    assert [TestClient(withhold_body).post("/predict", content=PNG).status_code for _ in range(2)] == [408, 408]


def test_response_notes_the_cap(trained, tmp_path):
    model = muntin.load(copy_with_metadata(trained.model, tmp_path / "eager.onnx", predict={"min_score": 0}))
    body = create_client(model).post("/predict", content=PNG).json()
    assert body["capped"]
    assert body["notes"] == [model.cap_warning]


def test_response_notes_unread_pages(client):
    stack = encode_image(TWO_BLOB_IMAGE.copy(), "TIFF", save_all=True, append_images=[TWO_BLOB_IMAGE.copy()])
    assert client.post("/predict", content=stack).json()["notes"] == [FIRST_PAGE_NOTE]


@pytest.mark.parametrize(
    ("size", "query", "expected_size"),
    [
        ((128, 96), "", (128, 96)),
        ((128, 96), "?max_side=64", (64, 48)),
        ((70_000, 20), "", (65_500, 19)),
        ((70_000, 20), "?max_side=2048", (2048, 1)),
    ],
)
def test_preview_fits_in_a_jpeg_and_states_the_original_size(client, size, query, expected_size):
    response = client.post(f"/preview{query}", content=encode_image(Image.new("L", size)))
    assert response.headers["X-Image-Size"] == "{}x{}".format(*size)
    assert Image.open(BytesIO(response.content)).size == expected_size


def test_model_failure_gives_500_and_its_cause_is_only_logged(client, model, monkeypatch, capsys):
    def raise_error(*_):
        raise muntin.MuntinError("/private/model.onnx: out of memory")

    monkeypatch.setattr(model, "run", raise_error)
    response = client.post("/predict", content=PNG)
    assert response.status_code == 500
    assert "128x96" in response.text
    assert "/private" not in response.text
    assert "out of memory" in capsys.readouterr().err


def test_response_matches_the_openapi_schema(client):
    specification = client.get("/openapi.json").json()
    operation = specification["paths"]["/predict"]["post"]
    schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
    body = client.post("/predict", content=PNG).json()
    jsonschema.validate(body, schema | {"components": specification["components"]})
    assert "multipart/form-data" in operation["requestBody"]["content"]


def test_pages_load_nothing_from_another_host(client):
    assert "https://" not in client.get("/docs").text + client.get("/").text


def test_metadata_lists_the_classes(client):
    assert client.get("/metadata").json()["classes"] == ["disc", "鱼"]


def test_token_is_required_except_for_health_and_pages(model):
    client = create_client(model, token="sesame")
    for authorisation, expected_status in [
        (None, 401),
        (b"Bearer sesam", 401),
        ("Bearer é".encode(), 401),
        (b"Bearer sesame", 200),
    ]:
        headers = {"Authorization": authorisation} if authorisation else {}
        assert client.post("/predict", content=PNG, headers=headers).status_code == expected_status
        for route in ("/metrics", "/metadata"):
            assert client.get(route, headers=headers).status_code == expected_status
    assert [client.get(route).status_code for route in ("/health", "/", "/docs")] == [200] * 3
