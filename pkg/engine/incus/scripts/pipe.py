"""Joins its input and output to a TCP port. It imports only what is built in, to start quickly."""

import _socket
import _thread
import posix
import sys

peer = _socket.socket()
try:
    peer.connect((sys.argv[1], int(sys.argv[2])))
except OSError as error:
    sys.exit(error.strerror)
peer.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)


def send() -> None:
    try:
        for data in iter(lambda: posix.read(0, 65536), b""):
            peer.sendall(data)
        peer.shutdown(_socket.SHUT_WR)
    except OSError:
        pass  # the other direction finds out


_thread.start_new_thread(send, ())
for received in iter(lambda: peer.recv(65536), b""):
    sys.stdout.buffer.write(received)
    sys.stdout.buffer.flush()
