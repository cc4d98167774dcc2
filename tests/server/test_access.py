import os
import re
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest

from nearkin.server import access
from nearkin.server.access import Access


@pytest.fixture
def stranger(started):
    with httpx.Client(base_url=started[0].origin, trust_env=False) as client:
        yield client


@pytest.mark.parametrize(
    "path", ["/", "/static/app.js", "/api/health", "/api/openapi.json", "MODEL", "/nowhere"]
)
def test_every_request_needs_the_token(started, stranger, path):
    path = path.replace("MODEL", started[0].first_page)
    assert stranger.get(path).status_code == 401
    assert stranger.get(path, params={"token": "wrøng"}).status_code == 401
    assert stranger.get(path, headers={"authorization": "Bearer wrong"}).status_code == 401


def test_the_printed_address_signs_in_and_drops_the_token(started, stranger):
    server = started[0]
    assert urlsplit(server.address()).hostname == "127.0.0.1"
    response = stranger.get(server.address())
    assert response.headers["location"] == server.first_page
    assert "HttpOnly" in response.headers["set-cookie"]
    assert server.access.token not in response.headers["set-cookie"]
    assert stranger.get(server.first_page).status_code == 200


def test_the_token_given_to_the_browser_works_once(started, stranger):
    address = started[0].address(started[0].access.launch_token)
    assert stranger.get(address).status_code == 303
    stranger.cookies.clear()
    assert stranger.get(address).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "localhost.other.example"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_another_host_or_origin_is_refused_even_with_the_token(started, headers):
    assert started[1].get("/api/health", headers=headers).status_code == 403


def test_an_exposed_server_answers_to_addresses_and_to_the_names_it_was_given():
    local, exposed = Access("t"), Access("t", ["Models.Example"], exposed=True)
    hosts = ["localhost:80", "[::1]:80", "192.0.2.7:80", "models.example", "other.example", ""]
    assert list(map(local.knows_host, hosts)) == [True, True, False, False, False, False]
    assert list(map(exposed.knows_host, hosts)) == [True, True, True, True, False, False]


def test_pages_and_refusals_have_a_strict_policy(started, stranger):
    for response in started[1].get("/"), started[1].get("/nowhere"), stranger.get("/"):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"


def test_no_request_names_a_path(started, files):
    server, client = started
    secret = files / "sales.csv"
    for path in "/static/..%2F__init__.py", "/static/page.html", f"/tables/{secret}":
        assert client.get(path).status_code == 404
    assert client.post("/samples/README").status_code == 404
    assert client.get(f"{server.first_page}/case?row=1&file={secret}").status_code == 404
    page = client.post("/", files={"file": ("../../escape.csv", b"a,b\n1,2\n3,4\n")})
    assert "<h1>escape.csv</h1>" in page.text
    assert list(server.workspace.files.values())[-1].path.parent == server.workspace.folder


def test_a_body_over_the_limit_is_refused_before_it_is_sent(started):
    origin = urlsplit(started[0].origin)
    request = (
        f"POST / HTTP/1.1\r\nHost: {origin.netloc}\r\nAuthorization: Bearer test-token\r\n"
        f"Content-Length: {access.MOST_UPLOAD_BYTES + 1}\r\n\r\n"
    )
    with socket.create_connection((origin.hostname, origin.port), timeout=60) as connection:
        connection.sendall(request.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_body_of_undeclared_length_is_refused_at_the_limit(started, monkeypatch):
    monkeypatch.setattr(access, "MOST_API_BYTES", 100)
    body, headers = iter([b'{"rows": [', b" " * 200, b"]}"]), {"content-type": "application/json"}
    assert started[1].post("/api/predict", content=body, headers=headers).status_code == 413


def test_uploads_go_when_the_server_stops(serving):
    with serving() as (server, client):
        client.post("/", files={"file": ("people.csv", b"a,b\n1,2\n3,4\n")})
        assert len(list(server.workspace.folder.iterdir())) == 1
    assert not server.workspace.folder.exists()


def test_a_port_that_is_taken_is_named(started, command):
    port = urlsplit(started[0].origin).port
    assert f"Cannot listen on port {port}" in command("serve", "--port", port, "--no-browser")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_the_command_prints_its_address_and_cleans_up_when_terminated(files, tmp_path):
    environment = os.environ | {"NEARKIN_TOKEN": "mine", "TMPDIR": str(tmp_path)}
    words = ["serve", files / "sales.csv", "--port", "0", "--no-browser"]
    with subprocess.Popen(
        [sys.executable, "-m", "nearkin", *words], stdout=subprocess.PIPE, env=environment
    ) as process:
        try:
            address = process.stdout.readline().decode().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/tables/\w+\?token=mine", address)
            page = httpx.get(address, follow_redirects=True, timeout=120, trust_env=False)
            assert "300 rows and 10 columns" in page.text
            assert len(list(tmp_path.glob("nearkin-*"))) == 1
        finally:
            process.terminate()
    assert list(tmp_path.glob("nearkin-*")) == []
    assert (files / "sales.csv").exists()
