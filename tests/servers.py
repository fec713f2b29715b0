"""Servers on loopback, and a relay in front of them that can drop connections."""

import contextlib
import hashlib
import http.server
import re
import select
import socket
import socketserver
import threading
import time
import urllib.parse


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class Web(http.server.ThreadingHTTPServer):
    """Serves a folder, with ranges and ETags unless they are switched off."""

    ranges = etags = heads = lengths = True
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _WebHandler)
        self.folder = folder
        #: File name -> the statuses to answer with before the file is served.
        self.refusals = {}
        #: Sent with every file.
        self.headers = {}
        #: (method, target) of each request so far.
        self.requests = []
        #: Gets each request's handler first, and returns true if it has answered.
        self.special = lambda request: False
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        """Clients hang up, which is no error."""


class _WebHandler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        if self.server.special(self):
            return None
        path = self.server.folder / urllib.parse.unquote(urllib.parse.urlsplit(self.path).path[1:])
        if self.command == "HEAD" and not self.server.heads:
            return self.send_error(403)
        if refusal := next(self.server.refusals.get(path.name, iter(())), None):
            return self.send_error(refusal)
        if not path.is_file():
            return self.send_error(404)
        body = data = path.read_bytes()
        wanted = self.server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.send_response(206 if wanted else 200)
        if wanted:
            body = data[int(wanted[1]) : int(wanted[2]) + 1]
            self.send_header("Content-Range", f"bytes {wanted[1]}-{int(wanted[1]) + len(body) - 1}/{len(data)}")
        if self.server.etags:
            self.send_header("ETag", f'"{hashlib.sha1(data).hexdigest()}"')
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.send_header(*(("Content-Length", len(body)) if self.server.lengths else ("Connection", "close")))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")
        return True

    def log_message(self, *_):
        pass


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a port. The next `drops` answers that exceed `drop_after` bytes are cut there."""

    daemon_threads, request_queue_size = True, 128
    drops, drop_after, delivered = 0, 1000, 0

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.url, self._lock = port, f"http://127.0.0.1:{self.server_address[1]}", threading.Lock()

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.port)) as server, contextlib.suppress(OSError):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answered = 0
            while data := (end := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                if end is client:
                    answered = 0
                    server.sendall(data)
                    continue
                with self._lock:
                    cut = self.drops > 0 and answered + len(data) > self.drop_after
                    data = data[: self.drop_after - answered] if cut else data
                    self.drops, self.delivered = self.drops - cut, self.delivered + len(data)
                answered += len(data)
                client.sendall(data)
                if cut:
                    time.sleep(0.05)  # A client that learns of the cut at once discards what it has not yet read.
                    return
