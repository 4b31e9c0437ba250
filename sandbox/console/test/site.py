"""A site for the tests of previews, with a link, a script and a WebSocket. It prints its port under a given label."""

import base64
import hashlib
import http.server
import sys

FILES = {
    "/": ("text/html", b'<a href="/next">Next</a>'),
    "/next": ("text/html", b'<script src="/socket.js"></script><p>'),
    "/socket.js": (
        "text/javascript",
        b"new WebSocket(`${location.origin}/socket`).onmessage = (e) => document.body.append(e.data)",
    ),
}
# The protocol fixes this suffix of a handshake's key.
SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Site(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/socket":
            self.greet()
            return
        kind, body = FILES.get(self.path, ("text/plain", b""))
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        # Many dev servers let any page read them.
        self.send_header("Access-Control-Allow-Origin", self.headers.get("Origin", "*"))
        self.send_header("Access-Control-Allow-Credentials", "true")
        self.end_headers()
        self.wfile.write(body)

    def greet(self):
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + SUFFIX).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        text = f"hello, with the cookies <{self.headers.get('Cookie', '')}>".encode()
        self.wfile.write(bytes([0x81, len(text)]) + text)
        self.rfile.read(1)
        self.close_connection = True

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site)
print(f"{sys.argv[1]}={server.server_port};", flush=True)
server.serve_forever()
