"""A stand-in for the hub on loopback. Its routes and answers follow huggingface_hub's source."""

import base64
import hashlib
import json
import os
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

TOKEN = "hf_stand_in_token"
_REPO = r"([\w.-]+/[\w.-]+)"


class Hub(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.private, self.commits = {}, {}, defaultdict(int)
        self.large, self.served_bytes = {}, 0
        self.faults = {}  # for the end of a route's name, what its next requests meet: a status, or "break"
        others = {key: value for key, value in os.environ.items() if not re.match(r"HF_|.*_proxy$", key, re.IGNORECASE)}
        # Xet's storage has a protocol of its own. Without it, the client uploads through Git LFS.
        self.environment = others | {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add(self, repo, folder):
        self.files[repo] = {f.relative_to(folder).as_posix(): f.read_bytes() for f in folder.rglob("*") if f.is_file()}
        self.private[repo] = False

    def revision(self, repo):
        return hashlib.sha1(f"{repo}{self.commits[repo]}".encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    ROUTES = (
        ("GET", r"/api/whoami-v2", "whoami"),
        ("POST", r"/api/repos/create", "create"),
        ("POST", r"/api/validate-yaml", "validate"),
        ("POST", rf"/api/models/{_REPO}/preupload/main", "preupload"),
        ("POST", rf"/{_REPO}\.git/info/lfs/objects/batch", "batch"),
        ("PUT", r"/storage/(\w+)", "store"),
        ("POST", rf"/api/models/{_REPO}/commit/main", "commit"),
        ("PUT", rf"/api/models/{_REPO}/settings", "settings"),
        ("GET", rf"/api/(?:models|datasets)/{_REPO}(?:/revision/\w+)?", "info"),
        ("GET", rf"/api/(?:models|datasets)/{_REPO}/tree/\w+/?(.*)", "tree"),
        ("POST", rf"/api/(?:models|datasets)/{_REPO}/paths-info/\w+", "paths"),
        ("GET|HEAD", rf"(?:/datasets)?/{_REPO}/resolve/\w+/(.+)", "resolve"),
    )

    def route(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        matches = ((re.fullmatch(route, path), name) for verbs, route, name in self.ROUTES if self.command in verbs)
        found, name = next((pair for pair in matches if pair[0]), (None, None))
        fault = hub.faults[name].pop(0) if hub.faults.get(name) else None
        if fault == "break":
            self.rfile.read(100)
            self.close_connection = True
            return None
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_owner = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if fault:
            return self.answer({"error": "not now"}, fault, {"RateLimit": '"api";r=0;t=1'})
        if not is_owner and name in ("whoami", "create", "preupload", "batch", "commit", "settings"):
            return self.answer({"error": "Invalid username or password."}, 401)
        repo = found[1] if found and found.groups() and name != "store" else None
        if not found or (repo and (repo not in hub.files or (hub.private[repo] and not is_owner))):
            return self.answer({"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        return getattr(self, name)(*found.groups())

    do_GET = do_HEAD = do_POST = do_PUT = route

    def answer(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass

    def whoami(self):
        self.answer({"name": "me", "type": "user"})

    def validate(self):
        self.answer({"warnings": []})

    def create(self):
        asked, hub = json.loads(self.body), self.server
        exists = (repo := f"{asked['organization']}/{asked['name']}") in hub.files
        if not exists:
            hub.files[repo], hub.private[repo] = {".gitattributes": b"*"}, asked.get("visibility") == "private"
        self.answer({"url": f"{hub.url}/{repo}"}, 409 if exists else 200)

    def settings(self, repo):
        self.server.private[repo] = json.loads(self.body)["visibility"] == "private"
        self.answer({})

    def preupload(self, repo):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if path.endswith(".safetensors") else "regular" for path in paths]
        self.answer(
            {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in zip(paths, modes, strict=True)]}
        )

    def batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for one in objects:
            if one["oid"] not in self.server.large:
                one["actions"] = {"upload": {"href": f"{self.server.url}/storage/{one['oid']}"}}
        self.answer({"transfer": "basic", "objects": objects})

    def store(self, oid):
        if is_whole := hashlib.sha256(self.body).hexdigest() == oid:
            self.server.large[oid] = self.body
        self.answer({}, 200 if is_whole else 400)

    def commit(self, repo):
        hub = self.server
        for change in map(json.loads, self.body.splitlines()):
            kind, value = change["key"], change["value"]
            if kind == "deletedFile":
                del hub.files[repo][value["path"]]
            elif kind != "header":
                hub.files[repo][value["path"]] = (
                    hub.large[value["oid"]] if kind == "lfsFile" else base64.b64decode(value["content"])
                )
        hub.commits[repo] += 1
        self.answer({"commitUrl": f"{hub.url}/{repo}/commit/{hub.revision(repo)}", "commitOid": hub.revision(repo)})

    def info(self, repo):
        hub = self.server
        siblings = [{"rfilename": name} for name in hub.files[repo]]
        self.answer({"id": repo, "sha": hub.revision(repo), "private": hub.private[repo], "siblings": siblings})

    def entries(self, repo):
        files = self.server.files[repo]
        folders = {name[:n] for name in files for n, letter in enumerate(name) if letter == "/"}
        listed = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files.items()
        ]
        return listed + [{"type": "directory", "path": name, "oid": "0"} for name in folders]

    def tree(self, repo, top):
        prefix, is_deep = f"{top}/" * bool(top), "recursive=true" in self.path.lower()
        below = [one for one in self.entries(repo) if one["path"].startswith(prefix)]
        if not below:
            return self.answer({"error": "Entry not found"}, 404, {"X-Error-Code": "EntryNotFound"})
        return self.answer([one for one in below if is_deep or "/" not in one["path"].removeprefix(prefix)])

    def paths(self, repo):
        wanted = re.findall(r"paths=([^&]*)", self.body.decode())
        self.answer([one for one in self.entries(repo) if one["path"] in map(unquote, wanted)])

    def resolve(self, repo, name):
        headers = {"X-Repo-Commit": self.server.revision(repo)}
        if (data := self.server.files[repo].get(name)) is None:
            return self.answer({"error": "Entry not found"}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        headers["ETag"] = f'"{hashlib.sha1(data).hexdigest()}"'
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            part = data[int(span[1]) : int(span[2]) + 1]
            data, headers["Content-Range"] = part, f"bytes {span[1]}-{int(span[1]) + len(part) - 1}/{len(data)}"
        self.server.served_bytes += len(data) * (self.command == "GET")
        return self.answer(data, 206 if span else 200, headers)
