"""A file server on 127.0.0.1 that can misbehave, and that also speaks enough S3 for s3fs."""

import gzip
import hashlib
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class Server(ThreadingHTTPServer):
    ranges = True
    etags = True
    framing = "length"  # or "chunked", or "close" for a body that ends with the connection
    authorization = None  # the header to require
    compresses = False  # index pages, whatever the client accepts
    error_headers = None
    query = None  # the query to require

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.status = lambda path: None  # an error to answer with
        self.cut = lambda start, stop: stop  # the offset at which a response is cut off
        self.requests, self.sent = 0, 0

    def handle_error(self, *_):
        """Clients hang up when they have read enough."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        path = unquote(url.path)[1:]
        server.requests += 1
        if server.authorization not in (None, self.headers["Authorization"]):
            return self.reply(401)
        if server.query not in (None, url.query):
            return self.reply(403)
        if status := server.status(path):
            return self.reply(status, headers=server.error_headers)
        if "list-type" in (query := parse_qs(url.query)):
            return self.list_bucket(path.strip("/"), query)
        if path in server.files:
            return self.send_file(server.files[path])
        folder = f"{path.rstrip('/')}/".lstrip("/")
        below = [name.removeprefix(folder) for name in server.files if name.startswith(folder)]
        links = {"".join(name.partition("/")[:2]) for name in below}
        if not links or self.headers["X-Amz-Date"]:
            return self.reply(404)
        page = "".join(f'<a href="{link}">x</a>' for link in ["../", "?C=N;O=D", *links])
        body, headers = page.encode(), {"Content-Type": "text/html"}
        if server.compresses:
            body, headers = gzip.compress(body), headers | {"Content-Encoding": "gzip"}
        return self.reply(200, body, headers)

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None):
        self.start(status, {"Content-Length": len(body)} | (headers or {}))
        if self.command == "GET":
            self.wfile.write(body)

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send_file(self, data):
        server, start, stop = self.server, 0, len(data)
        headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"'} if server.etags else {}
        if asked := server.ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            start, stop = int(asked[1]), min(int(asked[2]) + 1, stop)
            if start >= stop:
                return self.reply(416)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        headers |= {
            "length": {"Content-Length": stop - start},
            "chunked": {"Transfer-Encoding": "chunked"},
            "close": {"Connection": "close"},
        }[server.framing]
        self.start(206 if asked else 200, headers)
        if self.command == "HEAD":
            return None
        body = data[start : min(server.cut(start, stop), stop)]
        server.sent += len(body)
        self.close_connection |= (is_cut := len(body) < stop - start)
        if server.framing == "chunked":
            body = b"%x\r\n%b\r\n" % (len(body), body) * bool(body) + b"0\r\n\r\n" * (not is_cut)
        with suppress(ConnectionError):
            self.wfile.write(body)
        return None

    def list_bucket(self, bucket, query):
        prefix, items = query.get("prefix", [""])[0], set()
        for name, data in self.server.files.items():
            if (key := name.removeprefix(f"{bucket}/")).startswith(prefix):
                folder, slash, _ = key.removeprefix(prefix).partition("/")
                items.add(
                    f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"
                    if slash and "delimiter" in query
                    else f"<Contents><Key>{key}</Key><Size>{len(data)}</Size>"
                    f'<ETag>"{hashlib.md5(data).hexdigest()}"</ETag></Contents>'
                )
        head = f"<IsTruncated>false</IsTruncated><KeyCount>{len(items)}</KeyCount>"
        self.reply(200, f"<ListBucketResult>{head}{''.join(items)}</ListBucketResult>".encode())


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
