"""The nginx that is installed, on loopback."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.waiting import eventually

PROGRAM = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
needs_nginx = pytest.mark.skipif(PROGRAM is None, reason="nginx is not installed")


@contextmanager
def nginx(folder, port, locations):
    """Whatever `locations` leave out is answered with 404."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr; events {{}}\n"
        f"http {{ access_log off; {' '.join(f'{kind}_temp_path {folder}/{kind};' for kind in kinds)}\n"
        f"server {{ listen 127.0.0.1:{port}; location / {{ return 404; }}\n{locations}\n}} }}"
    )
    process = subprocess.Popen([PROGRAM, "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"])

    def listens():
        assert process.poll() is None, "nginx ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listens)
        yield
    finally:
        process.terminate()
        process.wait(30)
