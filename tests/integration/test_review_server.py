"""Access control and error responses of the review server."""

import httpx
import pytest

from asc_pipeline import InputError
from asc_pipeline.web.review.server import ReviewServer
from tests.reviews import create_item, create_review


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    directory = tmp_path_factory.mktemp("review")
    return create_review(directory / "labels.csv", [create_item(directory / "missing.wav", 0, 1)])


@pytest.fixture(scope="module")
def server(review):
    with ReviewServer(review) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def client(server):
    with httpx.Client(base_url=server.url, trust_env=False) as http_client:
        yield http_client


@pytest.mark.parametrize("path", ["/", "/state", "/excerpts/0", "/static/page.js", "/é/state"])
def test_request_without_token_is_not_found(client, path):
    assert client.get(client.base_url.join(path)).status_code == 404


@pytest.mark.parametrize("route", ["excerpts/1", "excerpts/-1", "docs", "openapi.json"])
def test_unlisted_route_is_not_found(client, route):
    assert client.get(route).status_code == 404


@pytest.mark.parametrize("headers", [{"Host": "example.org"}, {"Origin": "http://example.org"}])
def test_request_from_other_site_is_not_found(client, headers):
    response = client.post("answer", json={"item": 0, "action": "skip"}, headers=headers)
    assert response.status_code == 404


def test_page_has_content_security_policy_and_no_cookie(client):
    response = client.get("")
    assert response.status_code == 200
    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert "set-cookie" not in response.headers


def test_ticket_redirects_once(server, client):
    ticket_url = server.ticket()
    assert client.get(ticket_url, follow_redirects=True).url == server.url
    assert client.get(ticket_url).status_code == 404


@pytest.mark.parametrize(
    ("request_options", "expected_status"),
    [
        ({"content": '{"item": 0, "action": "skip"}'}, 400),
        ({"json": {"item": 1, "action": "skip"}}, 400),
        ({"json": {"item": 0, "action": "erase"}}, 400),
        ({"json": {"item": 0, "action": "skip", "revision": "old"}}, 409),
        ({"json": {"item": 0, "action": "label", "labels": ["x" * 300_000]}}, 413),
    ],
)
def test_invalid_decision_is_not_saved(review, client, request_options, expected_status):
    assert client.post("answer", **request_options).status_code == expected_status
    assert review.table.read() == []


def test_missing_audio_error_names_file(client):
    assert "missing.wav" in client.get("excerpts/0").json()["error"]


def test_port_in_use_raises_input_error(review, client):
    with pytest.raises(InputError, match="--port"):
        ReviewServer(review, client.base_url.port)
