"""Sends 256 MiB to the host that it is given, or with "receive" takes them and prints the MiB a second."""

import socket
import sys
import time

PORT = 5201
MIB = 1 << 20


def receive() -> None:
    connection, _ = socket.create_server(("", PORT)).accept()
    buffer = bytearray(MIB)
    started, total = time.monotonic(), 0
    while count := connection.recv_into(buffer):
        total += count
    print(total / MIB / (time.monotonic() - started))


def send(host: str) -> None:
    deadline = time.monotonic() + 60
    connection = socket.socket()
    while connection.connect_ex((host, PORT)) != 0 and time.monotonic() < deadline:
        time.sleep(0.2)
        connection = socket.socket()
    block = bytes(MIB)
    for _ in range(256):
        connection.sendall(block)
    connection.close()


if sys.argv[1] == "receive":
    receive()
else:
    send(sys.argv[1])
