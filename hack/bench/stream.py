"""Usage: send|receive [HOST]. Carries 256 MiB in one stream, and the receiver prints the MiB a second.

The side that is given a host connects, and the other one listens.
"""

import socket
import sys
import time

PORT = 5201
MIB = 1 << 20


def connect(host: str) -> socket.socket:
    deadline = time.monotonic() + 60
    while True:
        try:
            return socket.create_connection((host, PORT))
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def receive(connection: socket.socket) -> None:
    buffer = bytearray(MIB)
    started, total = time.monotonic(), 0
    while count := connection.recv_into(buffer):
        total += count
    if total != 256 * MIB:
        sys.exit(f"only {total} bytes came")
    print(total / MIB / (time.monotonic() - started))


def send(connection: socket.socket) -> None:
    block = bytes(MIB)
    for _ in range(256):
        connection.sendall(block)
    connection.close()


stream = connect(sys.argv[2]) if sys.argv[2:] else socket.create_server(("", PORT)).accept()[0]
if sys.argv[1] == "receive":
    receive(stream)
else:
    send(stream)
