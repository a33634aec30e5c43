import asyncio
import datetime
import ipaddress
import ssl
from contextlib import suppress

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from agent_reach import NeverSent
from tests.support.grpc_server import GrpcServer

pytestmark = pytest.mark.slow

ADD = {"method": "shop.v1.Notes/Add"}
NOTE = {"note_text": "private", "amount": 0, "urgent": False, "tags": []}


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.stem)])
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate + private)
    return private, certificate


async def test_grpc_checks_the_server_and_shows_a_client_certificate(direct, tmp_path):
    ours, theirs = tmp_path / "client.pem", tmp_path / "server.pem"
    credentials = grpc.ssl_server_credentials([self_signed(theirs)], self_signed(ours)[1], require_client_auth=True)
    with GrpcServer(credentials=credentials) as server:
        target = {"type": "grpc", "url": server.url}
        for tls in ({"cert_file": str(ours)}, {"ca_file": str(theirs)}):
            with pytest.raises(NeverSent):
                await direct.send({**target, "tls": tls}, ADD, NOTE)
        both = {"ca_file": str(theirs), "cert_file": str(ours)}
        assert (await direct.send({**target, "tls": both}, ADD, NOTE)).data == NOTE
        assert len(server.hits) == 1


async def tls_front(port, own, trusted):
    """Puts TLS, with client certificates, in front of a server."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=trusted)
    context.load_cert_chain(own)
    context.verify_mode = ssl.CERT_REQUIRED

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, requests), copy(answers, writer))

    return await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)


async def test_queues_check_the_server_and_show_a_client_certificate(direct, rabbitmq, stream_redis, tmp_path):
    ours, theirs = tmp_path / "client.pem", tmp_path / "server.pem"
    self_signed(ours), self_signed(theirs)
    rabbitmq.declare("private")
    for kind, start, server, operation in [
        ("amqp", "amqps://reach", rabbitmq, {"queue": "private"}),
        ("redis_stream", "rediss://", stream_redis, {"stream": "private"}),
    ]:
        async with await tls_front(server.port, theirs, ours) as front:
            target = {"type": kind, "url": f"{start}:{server.password}@127.0.0.1:{front.sockets[0].getsockname()[1]}"}
            for tls in ({"cert_file": str(ours)}, {"ca_file": str(theirs)}):
                with pytest.raises(NeverSent):
                    await direct.send({**target, "tls": tls}, operation)
            await direct.send({**target, "tls": {"ca_file": str(theirs), "cert_file": str(ours)}}, operation)
            await (await direct.adapters.of(kind)).aclose()
    assert (len(rabbitmq.messages("private")), stream_redis.xlen("private")) == (1, 1)
