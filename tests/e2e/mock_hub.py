"""A loopback hub with one model. Like the real one, it redirects to another host for large files."""

import hashlib
import json
import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

MODEL = "acme/tiny"


@dataclass
class Seen:
    method: str
    path: str
    storage: bool
    authorization: str | None
    range: str | None


def is_large(name):
    return name.endswith(".safetensors")


def etag_of(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, headers=(), body=b"", cut=None):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def do_GET(self):
        hub = self.server.hub
        storage = self.server is hub.storage
        hub.seen.append(Seen(self.command, self.path, storage, self.headers["Authorization"], self.headers["Range"]))
        if not hub.before_reply(self):
            return
        parts = [unquote(part) for part in self.path.split("/")[1:]]
        if storage:
            return self.send_file(parts[1], hub.commits[parts[0]][parts[1]])
        is_api = parts[:2] == ["api", "models"]
        org, name, kind, revision, *path = parts[2:] if is_api else parts
        if f"{org}/{name}" == "acme/old-name":
            return self.reply(307, {"Location": self.path.replace("old-name", "tiny")})
        if f"{org}/{name}" != MODEL:
            return self.reply(401, {"X-Error-Message": "Invalid username or password."})
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        files, file = hub.commits[commit], "/".join(path)
        if kind == "revision":
            listing = {"id": MODEL, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, body=json.dumps(listing).encode())
        if hub.gate_token and self.headers["Authorization"] != f"Bearer {hub.gate_token}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if file not in files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        etag = f'"{hub.etag_of(file, files[file])}"'
        if not is_large(file):
            return self.send_file(file, files[file], {"X-Repo-Commit": commit, "ETag": etag})
        location = f"{hub.url(hub.storage)}/{commit}/{quote(file, safe='')}"
        linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(files[file])}
        return self.reply(302, {"X-Repo-Commit": commit, "Location": location, **linked})

    do_HEAD = do_GET

    def send_file(self, name, content, headers=()):
        hub = self.server.hub
        if is_large(name) and self.command == "HEAD":
            return self.reply(403)  # A signed URL is good for one method.
        cut = None
        if is_large(name):
            content, cut = hub.damage(content), hub.cut_after
        if not (self.headers["Range"] and hub.honours_range):
            return self.reply(200, headers, content, cut)
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        extent = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        return self.reply(206, extent, content[start:], cut)


class MockHub:
    def __init__(self):
        self.commits, self.refs, self.seen = {}, {}, []
        self.gate_token = None
        self.honours_range = True
        self.cut_after = None  # Bytes of a large file after which each connection breaks.
        self.damage = lambda content: content
        self.etag_of = etag_of
        self.before_reply = lambda handler: True  # False means that it has dealt with the request.
        self.front, self.storage = (ThreadingHTTPServer((host, 0), Handler) for host in ("127.0.0.1", "127.0.0.2"))
        for server in (self.front, self.storage):
            server.hub = self
            server.handle_error = lambda request, address: None  # Clients hang up on purpose.

    def __enter__(self):
        for server in (self.front, self.storage):
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    @staticmethod
    def url(server):
        return "http://{}:{}".format(*server.server_address)

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.refs[ref] = files, commit
        return commit

    def downloads(self):
        """How often each file was asked for."""
        fetched = (seen for seen in self.seen if seen.method == "GET" and not seen.storage and "/resolve/" in seen.path)
        return Counter(unquote(seen.path.split("/", 5)[5]) for seen in fetched)
