"""A proxy on loopback that speaks HTTP and SOCKS. It notes what it is asked for, and leads every name to loopback."""

import asyncio
import base64
import contextlib
import socket
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, login):
        self.login = login
        self.asked = []  # (protocol, host)
        self.tasks = set()

    async def serve(self, reader, writer):
        self.tasks.add(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError, asyncio.CancelledError):
            first = await reader.readexactly(1)
            greet = {b"\5": self.socks5, b"\4": self.socks4}.get(first, self.http)
            if opened := await greet(first, reader, writer):
                port, head = opened
                server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
                server_writer.write(head)
                with contextlib.closing(server_writer):
                    await asyncio.gather(copy(reader, server_writer), copy(server_reader, writer))

    async def http(self, first, reader, writer):
        line, *fields = (first + await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        method, target, _ = line.split()
        if self.login and f"Proxy-Authorization: Basic {base64.b64encode(self.login).decode()}" not in fields:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            return None
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        self.asked.append(("http", url.hostname))
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            return url.port, b""
        return url.port, "\r\n".join([f"{method} {url.path} HTTP/1.1", *fields, "Connection: close\r\n\r\n"]).encode()

    async def socks5(self, first, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await counted()
        writer.write(b"\5\2" if self.login else b"\5\0")
        if self.login:
            await reader.readexactly(1)
            is_known = await counted() + b":" + await counted() == self.login
            writer.write(b"\1\0" if is_known else b"\1\1")
            if not is_known:
                return None
        kind = (await reader.readexactly(4))[3]
        host = (await counted()).decode() if kind == 3 else socket.inet_ntoa(await reader.readexactly(4))
        self.asked.append(("socks5", host))
        port = int.from_bytes(await reader.readexactly(2))
        writer.write(b"\5\0\0\1" + bytes(6))
        return port, b""

    async def socks4(self, first, reader, writer):
        head = await reader.readexactly(7)
        await reader.readuntil(b"\0")
        is_name = head[3:6] == bytes(3)
        host = (await reader.readuntil(b"\0"))[:-1].decode() if is_name else socket.inet_ntoa(head[3:])
        self.asked.append(("socks4", host))
        writer.write(b"\0\x5a" + bytes(6))
        return int.from_bytes(head[1:3]), b""


async def copy(reader, writer):
    with contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


@contextlib.asynccontextmanager
async def proxying(login=None):
    """`login` is the b"user:password" that it demands."""
    proxy = Proxy(login)
    server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
    proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield proxy
    finally:
        server.close()
        for task in proxy.tasks:
            task.cancel()
        await asyncio.gather(*proxy.tasks, return_exceptions=True)
