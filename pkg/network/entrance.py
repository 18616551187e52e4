"""Passes the connections that a lab's guests make to their gateway on to a socket, as DialHost does."""

import errno
import ipaddress
import os
import select
import socket
import sys
import threading
import time

path, subnet, gateway = sys.argv[1:4]
SILENCE = 20  # seconds after which mctl counts as gone


def copy(source: socket.socket, target: socket.socket) -> None:
    try:
        for data in iter(lambda: source.recv(65536), b""):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        try:
            target.shutdown(socket.SHUT_RDWR)  # which ends the other direction too
        except OSError:
            pass


def carry(guest: socket.socket, port: int) -> None:
    with guest, socket.socket(socket.AF_UNIX) as relay:
        relay.connect(path)
        relay.sendall(port.to_bytes(2, "big"))
        if relay.recv(1):
            back = threading.Thread(target=copy, args=(relay, guest), daemon=True)
            back.start()
            copy(guest, relay)
            back.join()


def serve(listener: socket.socket, port: int) -> None:
    while True:
        try:
            guest, (address, _) = listener.accept()
        except OSError:  # as for want of descriptors
            time.sleep(0.1)
            continue
        if address != gateway and ipaddress.ip_address(address) in ipaddress.ip_network(subnet):
            guest.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=carry, args=(guest, port), daemon=True).start()
        else:
            guest.close()


def listen(port: int) -> None:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # One that has lost its link holds the port until it notices.
    deadline = time.monotonic() + SILENCE + 2
    while True:
        try:
            listener.bind((gateway, port))
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                sys.exit(f"{gateway}:{port}: {error.strerror}")
            time.sleep(0.2)
    listener.listen(128)
    threading.Thread(target=serve, args=(listener, port), daemon=True).start()


if not os.path.exists(path):
    sys.exit("its sshd forwards no socket: see AllowStreamLocalForwarding and AllowTcpForwarding")
try:
    for number in sys.argv[4:]:
        listen(int(number))
    print("mctl: listening", flush=True)
    while select.select([0], [], [], SILENCE)[0] and os.read(0, 64):
        pass
finally:
    os.unlink(path)
