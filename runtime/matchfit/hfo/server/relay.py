"""Runs a UDP server inside a private network namespace, and carries datagrams between it and a socket outside.

    unshare --net python relay.py [DESCRIPTOR COMMAND...]

DESCRIPTOR is an inherited socket, bound to the machine's own loopback. The command's server is expected at the same
port inside. With no arguments it only brings the namespace's loopback up, which shows whether that is allowed.
"""

import contextlib
import fcntl
import select
import socket
import struct
import subprocess
import sys

Address = tuple[str, int]

_SIOCGIFFLAGS, _SIOCSIFFLAGS = 0x8913, 0x8914  # netdevice(7)
_IFF_UP, _IFF_LOOPBACK = 0x1, 0x8
_IFREQ = struct.Struct("16sH22x")
_MAX_DATAGRAM_SIZE = 8192
_MAX_CLIENTS = 256


def has_only_loopback() -> bool:
    """Return whether loopback is the only interface that is up in this process's network namespace."""
    if sys.platform != "linux":
        return False
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        requests = (_IFREQ.pack(name.encode(), 0) for _, name in socket.if_nameindex())
        flags = [_IFREQ.unpack(fcntl.ioctl(probe, _SIOCGIFFLAGS, request))[1] for request in requests]
    return all(flag & _IFF_LOOPBACK or not flag & _IFF_UP for flag in flags)


def _enable_loopback() -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        fcntl.ioctl(probe, _SIOCSIFFLAGS, _IFREQ.pack(b"lo", _IFF_UP))


def _relay_datagrams(host_socket: socket.socket, server: subprocess.Popen) -> None:
    """Each client gets a socket in the namespace. The server replies from a new port, which receives the rest."""
    server_address: Address = host_socket.getsockname()
    namespace_sockets: dict[Address, socket.socket] = {}
    clients: dict[socket.socket, Address] = {}
    targets: dict[Address, Address] = {}
    while (ready := select.select([host_socket, *clients], [], [], 0.1)[0]) or server.poll() is None:
        for source in ready:
            with contextlib.suppress(OSError):
                datagram, sender = source.recvfrom(_MAX_DATAGRAM_SIZE)
                if source is not host_socket:
                    targets[clients[source]] = sender
                    host_socket.sendto(datagram, clients[source])
                    continue
                if sender not in namespace_sockets and len(namespace_sockets) < _MAX_CLIENTS:
                    namespace_sockets[sender] = socket.socket(type=socket.SOCK_DGRAM)
                    clients[namespace_sockets[sender]] = sender
                if sender in namespace_sockets:
                    namespace_sockets[sender].sendto(datagram, targets.get(sender, server_address))
    host_socket.connect(server_address)  # so that it rejects clients, though another process may still hold it open


if __name__ == "__main__":
    _enable_loopback()
    if sys.argv[1:]:
        _relay_datagrams(socket.socket(fileno=int(sys.argv[1])), subprocess.Popen(sys.argv[2:]))
