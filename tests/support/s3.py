"""An S3 server on loopback: moto, from an environment of its own."""

import re
import subprocess
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from app.embedded.ports import free_port
from tests.sdk.environments import environment
from tests.support.waiting import eventually


class S3:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
        }

    def new_bucket(self):
        name = uuid.uuid4().hex
        self._request("PUT", name)
        return name

    def objects(self, bucket):
        keys = re.findall("<Key>(.*?)</Key>", self._request("GET", f"{bucket}?list-type=2").text)
        return {key: self._request("GET", f"{bucket}/{key}").content for key in keys}

    def _request(self, method, path):
        # moto checks that there is a signature, but not the signature.
        signed = {"Authorization": "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/s3/aws4_request, Signature=x"}
        return httpx.request(method, f"{self.url}/{path}", headers=signed, timeout=60).raise_for_status()

    def answers(self):
        with suppress(httpx.TransportError):
            return self._request("GET", "")


@contextmanager
def s3_server():
    port = free_port()
    with environment("moto", Path(__file__).with_name("moto.txt")) as python:
        command = [python, "-I", "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually((server := S3(port)).answers, seconds=120)
            yield server
        finally:
            process.kill()
