"""Lets the plays that name localhost run, in a run that is limited to some machines.

This is a callback plugin only so that Ansible loads it before the first play.

A localhost that a further inventory declares is in the group all. In --limit, it would also get the
plays that are meant for the machines. So it is added to the limit only for patterns that name it.
"""

from __future__ import annotations

import re

from ansible.inventory.manager import InventoryManager
from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "mctl_localhost"


def get_hosts(self: InventoryManager, pattern: object = "all", *args: object, **kwargs: object) -> object:
    limit = self._subset
    if limit:
        self._subset = limit + re.findall(r"(?<![!\w.-])(localhost|127\.0\.0\.1)(?![\w.-])", str(pattern))
    try:
        return ansible_get_hosts(self, pattern, *args, **kwargs)
    finally:
        self._subset = limit


ansible_get_hosts = InventoryManager.get_hosts
InventoryManager.get_hosts = get_hosts
