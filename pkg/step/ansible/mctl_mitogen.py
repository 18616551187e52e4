"""Lets Mitogen send Ansible's marked text, and gives its sockets short paths.

This is a callback plugin only so that Ansible loads it before the strategy.

Ansible marks text, such as a fact, with subclasses of str and bytes, which Mitogen
refuses to unpickle in the guest. Mitogen converts them before sending, but misses
some: the `chdir` of `script`, and before 0.3.6 all that ansible-core 2.14.12 and later
mark as unsafe. So they are converted as a message is pickled. Ansible's own copies
keep their marks, and what a guest answers is marked as before.
"""

import os
import sys
import uuid

from ansible.plugins.callback import CallbackBase

if os.environ["MCTL_MITOGEN_ROOT"] not in sys.path:
    sys.path.insert(0, os.environ["MCTL_MITOGEN_ROOT"])

import mitogen.unix
from mitogen.core import Kwargs, Message


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "mctl_mitogen"


def plain(value: object) -> object:
    kind = type(value)
    if isinstance(value, (list, tuple)) and kind in (list, tuple):
        return type(value)(map(plain, value))
    if isinstance(value, dict) and kind in (dict, Kwargs):
        return type(value)({plain(key): plain(item) for key, item in value.items()})
    if kind.__module__.startswith("ansible."):
        # str() and bytes() would return unsafe values as they are.
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, bytes):
            return bytes(memoryview(value))
    return value


def pickled_plain(*values: object, **fields: object) -> object:
    return pickled(*map(plain, values), **fields)


pickled = Message.pickled
Message.pickled = staticmethod(pickled_plain)

# Mitogen waits for ever if the path is too long, as it is under a TMPDIR deep in a CI job's workspace.
mitogen.unix.make_socket_path = lambda: os.environ["MCTL_MITOGEN_SOCKETS"] + "/" + uuid.uuid4().hex[:8]
