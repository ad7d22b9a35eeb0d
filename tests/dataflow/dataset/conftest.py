import http.server
import socket
import threading

import pytest


@pytest.fixture(autouse=True)
def no_outside_world(monkeypatch, tmp_path):
    """Keeps tests away from the user's data sets, and from every host but this one."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("TOWERPACK_DATASET", str(tmp_path / "common"))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        data = server.files.get(self.path[1:])
        if data is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if server.stalls:
            self.rfile.read()
        else:
            self.wfile.write(data[: len(data) // 2] if len(server.requests) <= server.broken_replies else data)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.files, httpd.requests, httpd.broken_replies, httpd.stalls = {}, [], 0, False
        httpd.url = f"http://127.0.0.1:{httpd.server_port}/"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()
