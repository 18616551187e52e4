"""A fact cache that keeps each machine's facts in that machine's own folder.

The user's cache knows a host only by its name, which a machine shares with its predecessors, with
other instances and often with a host in production. It still serves the hosts that are no machines.
"""

from __future__ import annotations

import json
import os

from ansible.errors import AnsibleError
from ansible.plugins.cache import BaseCacheModule
from ansible.plugins.loader import cache_loader

DOCUMENTATION = """
name: mctl_facts
short_description: caches the facts of mctl's machines with the machines
description: Reads the user's plugin and the machines' folders from the file in MCTL_ANSIBLE_FACTS.
"""


class CacheModule(BaseCacheModule):
    # ansible-core 2.19 and later encode what a persistent cache stores. The caches behind this one do that.
    _persistent = False

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        with open(os.environ["MCTL_ANSIBLE_FACTS"], encoding="utf-8") as file:
            settings = json.load(file)
        self.folders: dict[str, str] = settings["folders"]
        self.machines: dict[str, BaseCacheModule] = {}
        self.others = cache_loader.get(settings["plugin"])
        if self.others is None:
            raise AnsibleError(f"Unable to load the facts cache plugin ({settings['plugin']}).")

    def cache_of(self, host: str) -> BaseCacheModule:
        if host not in self.folders:
            return self.others
        if host not in self.machines:
            self.machines[host] = cache_loader.get("ansible.builtin.jsonfile", _uri=self.folders[host])
        return self.machines[host]

    def get(self, key: str) -> object:
        return self.cache_of(key).get(key)

    def set(self, key: str, value: object) -> None:
        self.cache_of(key).set(key, value)

    def contains(self, key: str) -> bool:
        return bool(self.cache_of(key).contains(key))

    def delete(self, key: str) -> None:
        self.cache_of(key).delete(key)

    def keys(self) -> list[str]:
        return [key for key in {*self.others.keys(), *self.folders} if self.contains(key)]

    def flush(self) -> None:
        for key in self.keys():
            self.delete(key)

    def copy(self) -> dict[str, object]:
        """Older Ansibles load no cache that lacks this."""
        return {key: self.get(key) for key in self.keys()}
