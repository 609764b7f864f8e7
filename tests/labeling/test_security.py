from http import HTTPStatus

import pytest

from tests.support.labeling import create_unlabeled_dataset, fetch_image_urls, send_request, serve_dataset

pytestmark = pytest.mark.slow

EMPTY_RECORD = {"revision": "", "state": "empty", "height": 90, "width": 120, "annotations": []}


def test_server_rejects_cross_origin_and_oversized_requests(dataset_directory, small_sam):
    root = create_unlabeled_dataset(dataset_directory / "val", 1)
    with serve_dataset(root, small_sam) as port:
        [image_url] = fetch_image_urls(port)
        record_url = f"{image_url}/record"
        for headers in (
            {"Host": f"pigs.example:{port}"},
            {"Host": "localhost.example"},
            {"Origin": "http://pigs.example"},
            {"Origin": f"http://127.0.0.1:{port + 1}"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert send_request(port, "GET", f"{image_url}/jpeg", headers=headers)[0] == HTTPStatus.FORBIDDEN
            assert send_request(port, "PUT", record_url, EMPTY_RECORD, headers)[0] == HTTPStatus.FORBIDDEN

        status_code, _ = send_request(port, "PUT", record_url, headers={"Content-Length": str(10**9)})
        assert status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        assert not (root / "livestock-labels").exists()

        status_code, _ = send_request(port, "PUT", record_url, EMPTY_RECORD, {"Host": f"localhost:{port}"})
        assert status_code == HTTPStatus.OK


def test_server_exposes_only_page_files_and_images(dataset_directory, small_sam):
    root = create_unlabeled_dataset(dataset_directory / "val", 1)
    (root / "notes.txt").write_text("private")
    (root / "renamed.jpg").write_text("private")
    with serve_dataset(root, small_sam) as port:
        for path in ("/notes.txt", "/../app.py", "/%2e%2e/app.py", "/api/images/..%2Fnotes.txt/jpeg"):
            assert send_request(port, "GET", path)[0] == HTTPStatus.NOT_FOUND
        _, renamed_file_url = fetch_image_urls(port)
        status_code, body = send_request(port, "GET", f"{renamed_file_url}/jpeg")
    assert status_code == HTTPStatus.BAD_REQUEST
    assert b"private" not in body
