"""A webhook for `call.ended` that resumes the stored run. It serves any of the recipes.

WAKE_SECRET=... python examples/frameworks/wake.py PORT python examples/frameworks/with_langgraph.py PROVIDER:MODEL
"""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from runs import file_of

from agent_reach.webhooks import BadSignature, read_event

SECRET = os.environ["WAKE_SECRET"]
PORT, *RECIPE = sys.argv[1:]
MAX_BYTES = 65_536


class Webhook(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self) -> None:
        self.send_response(self.wake())
        self.end_headers()

    def wake(self) -> int:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BYTES:
            return 400
        try:
            event = read_event(self.rfile.read(int(length)), self.headers, SECRET)
        except BadSignature:
            return 401
        run_id = event.data.get("session_id")
        # Other agents' calls end too.
        if event.type != "call.ended" or not run_id or not file_of(run_id).exists():
            return 204
        # Answer only afterwards: until it gets a 2xx the gateway sends the event again, so a crash loses nothing.
        return 500 if subprocess.run([*RECIPE, run_id]).returncode else 204


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(PORT)), Webhook).serve_forever()
