"""A real RabbitMQ broker. It, its port mapper and its distribution port are all on loopback."""

import asyncio
import os
import secrets
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import aio_pika
import psutil

from app.embedded.ports import free_port
from tests.support.unprivileged import sandbox

NODE = "reach@localhost"


class Broker:
    def __init__(self, port, password, processes, control):
        self.port = port
        self.password = password
        self.url = f"amqp://reach:{password}@127.0.0.1:{port}/"
        self.processes = processes
        # Runs rabbitmqctl.
        self.control = control

    def declare(self, queue, *, exchange=None, key="#", internal=False, **arguments):
        async def work(channel):
            declared = await channel.declare_queue(queue, durable=True, arguments=arguments)
            if exchange:
                await declared.bind(await channel.declare_exchange(exchange, "topic", internal=internal), key)

        self._run(work)

    def messages(self, queue):
        """What the queue holds. It is left there."""

        async def work(channel):
            declared, found = await channel.get_queue(queue), []
            while message := await declared.get(fail=False):
                found.append(message)
            await channel.close()
            return found

        return self._run(work)

    def _run(self, work):
        async def connected():
            async with await aio_pika.connect(self.url) as connection:
                return await work(await connection.channel())

        # On a loop of its own, so that it works inside an async test too.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, connected()).result()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def rabbitmq_server():
    with sandbox() as box, sandbox() as mapper_box:
        # The wrapper that is on PATH would move to a folder of its own, and as root change the account.
        wrapper = box.program("rabbitmq-server", "rabbitmq-server")
        prefix = wrapper.parents[3] if wrapper.name == "rabbitmq-script-wrapper" else wrapper.parents[1]
        port, mapper_port, password = free_port(), free_port(), secrets.token_hex(8)
        (box.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\n"
            f"default_user = reach\ndefault_pass = {password}\n"
        )
        (box.folder / "plugins").write_text("[].")
        variables = {
            "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": mapper_port,
            # For every Erlang node that it starts, its short-lived helpers too.
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            # Named from the start, or it would try its distribution port by listening on every interface.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"-sname {NODE} +S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none +fnu",
            "RABBITMQ_NODENAME": NODE,
            "RABBITMQ_CONFIG_FILE": box.folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": box.folder / "plugins",
            "RABBITMQ_MNESIA_BASE": box.folder / "data",
            "RABBITMQ_LOG_BASE": box.folder,
            "RABBITMQ_LOGS": "-",
        }
        env = ["env", *(f"{name}={value}" for name, value in variables.items())]
        server = prefix / "lib/rabbitmq/sbin/rabbitmq-server"
        # Left to itself, Erlang starts the port mapper as a daemon that outlives it.
        with (
            mapper_box.serve(*env, "epmd", ready=lambda: _listens(mapper_port), stop_signal=signal.SIGKILL) as mapper,
            box.serve(*env, server, ready=lambda: _listens(port), stop_signal=signal.SIGTERM) as script,
        ):
            family = psutil.Process(script.pid).children(recursive=True)
            control = partial(box.run, *env, server.with_name("rabbitmqctl"))
            try:
                yield Broker(port, password, [psutil.Process(mapper.pid), *family], control)
            finally:
                for process in family:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
