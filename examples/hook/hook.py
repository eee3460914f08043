#!/usr/bin/env python3
"""Gives each Site a ConfigMap for each of its pages. Usage: hook.py [PORT]"""
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def sync(site, observed):
    children = [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": f"{site['metadata']['name']}-{page}"},
            "data": {"index.txt": text},
        }
        for page, text in site["spec"].get("pages", {}).items()
    ]
    return {"status": {"published": len(observed["ConfigMap.v1"])}, "children": children}


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(sync(request["parent"], request["children"])).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Hook)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
