"""Keeps the project's variables from changing the way to the lab's machines.

This is a callback plugin only so that Ansible loads it before the first play.

No inventory can win over host_vars, and extra vars are the same for every host. So mctl's values
are put in right after host_vars. What a play, a task or the command line sets still wins over them.
"""

from __future__ import annotations

import functools
import inspect
import os
import re
import tempfile
from collections.abc import MutableMapping
from typing import TYPE_CHECKING

from ansible import constants
from ansible.inventory.host import Host
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.callback import CallbackBase
from ansible.vars import manager

if TYPE_CHECKING:
    from ansible.playbook.play import Play
    from ansible.playbook.task import Task

    Variables = MutableMapping[str, object]

# Ansible's two spellings of a setting. The second wins.
SYNONYMS = [(f"ansible_{name}", f"ansible_ssh_{name}") for name in ("host", "port", "user", "private_key_file")]
USER = SYNONYMS[2]
COMMON_ARGS = "ansible_ssh_common_args"
CONNECTION = "ansible_connection"

# Further ways to log in, which are off unless the machine's own vars have them.
UNUSED: Variables = {
    "ansible_private_key": "",
    "ansible_ssh_private_key": "",
    "ansible_ssh_pkcs11_provider": "",
    "mitogen_via": None,
}

CONCERNS_THE_WAY = re.compile(
    r"mitogen_via|ansible_(ssh_|sftp_|scp_)?(host|port|user|connection|executable|rsync_path|(common_|extra_)?args"
    r"|private_key(_file)?|pkcs11_provider|host_key_checking|control_path(_dir)?)"
)

SSHPASS = """#!/bin/sh
case $2 in */ansible/ssh | */ansible/sftp | */ansible/scp | /bin/sh) shift && exec "$@" ;; esac
echo "a host that is no machine of the lab has a password: install sshpass" >&2
exit 255
"""


class Machine:
    def __init__(self, host: Host, written: Variables) -> None:
        """Takes a host of the run's inventory, and its variables as mctl wrote them."""
        self.host = host
        own = {name: value for name, value in written.items() if CONCERNS_THE_WAY.fullmatch(name)}

        # The wrapper has mctl's arguments too, so in the variable they only stand in for the project's.
        self.common_args = None
        if "mctl_ssh_args" not in written and own["ansible_ssh_executable"] == f"{written['mctl_ansible_dir']}/ssh":
            self.common_args = own.pop(COMMON_ARGS)
            if host.vars.get(COMMON_ARGS) == self.common_args:
                del host.vars[COMMON_ARGS]

        self.has_own_user = any(own.get(name, written["mctl_user"]) != written["mctl_user"] for name in USER)
        self.has_own_connection = CONNECTION in own
        if not self.has_own_user:
            own[USER[0]] = written["mctl_user"]
        for names in SYNONYMS:
            value = [own[name] for name in names if name in own][-1]
            own = {**dict.fromkeys(names, value), **own}
        # A string of its own, so that `is` tells it from a play's "ssh".
        self.values: Variables = {**UNUSED, CONNECTION: b"ssh".decode(), **own}
        self.initial = dict(host.vars)

    def layer(self) -> Variables:
        """Returns what goes on top of host_vars. That includes what add_host has changed."""
        added = {name: value for name, value in self.host.vars.items() if value is not self.initial.get(name)}
        return {**self.values, **{name: value for name, value in added.items() if name in self.values}}

    def give_way(self, variables: Variables, play: Play | None, task: Task | None) -> None:
        """Takes out those of mctl's values that would hide what the play has chosen."""
        mctls = {name for name, value in self.values.items() if name in variables and variables[name] is value}
        hiding = {second for first, second in SYNONYMS if first not in mctls}
        if PLAY_CHOOSES_USER and not self.has_own_user and keyword("remote_user", constants.DEFAULT_REMOTE_USER, play, task):
            hiding.update(USER)
        # Paramiko and libssh can be given neither a pinned key nor the wrapper.
        connection = keyword("connection", constants.DEFAULT_TRANSPORT, play, task)
        if connection and not self.has_own_connection and not re.search(r"(ssh|smart|paramiko)$", connection):
            hiding.add(CONNECTION)
        for name in hiding & mctls:
            del variables[name]
        if self.common_args and not configured_common_args():
            variables.setdefault(COMMON_ARGS, self.common_args)


def keyword(name: str, configured: str | None, play: Play | None, task: Task | None) -> str | None:
    """Returns a task's keyword, unless it only comes from Ansible's configuration."""
    if task is None:
        return None
    scopes = [play, task]
    while parent := getattr(scopes[-1], "_parent", None):
        scopes.append(parent)
    sources = [getattr(scope, "_ds", None) for scope in scopes]
    value: str | None = getattr(task, name)
    return value if value != configured or any(isinstance(source, dict) and name in source for source in sources) else None


@functools.cache
def configured_common_args() -> bool:
    return bool(constants.config.get_config_value("ssh_common_args", plugin_type="connection", plugin_name="ssh"))


@functools.cache
def stand_in_for_sshpass() -> None:
    """Ansible insists on sshpass for a host with a password, though a machine takes its key.

    The password cannot be taken away, because roles read it. A real sshpass comes first on PATH.
    """
    folder = tempfile.mkdtemp(dir=constants.DEFAULT_LOCAL_TMP)
    with open(os.open(os.path.join(folder, "sshpass"), os.O_WRONLY | os.O_CREAT, 0o700), "w", encoding="utf-8") as file:
        file.write(SSHPASS)
    os.environ["PATH"] += os.pathsep + folder


@functools.cache
def written_hosts() -> dict[str, Host]:
    """Reads mctl's inventory by itself, since a further one may have changed its hosts."""
    return dict(InventoryManager(DataLoader(), [os.environ["MCTL_ANSIBLE_INVENTORY"]]).hosts)


machines: dict[str, Machine] = {}


def machine_of(host: object) -> Machine | None:
    # An ansible-playbook that a task starts loads this plugin too, perhaps with other hosts of the same names.
    if not isinstance(host, Host) or "mctl_ansible_dir" not in host.vars or host.name not in written_hosts():
        return None
    if host.name not in machines or machines[host.name].host is not host:  # refresh_inventory makes new hosts
        machines[host.name] = Machine(host, written_hosts()[host.name].vars)
    return machines[host.name]


def get_vars_from_path(loader: DataLoader, path: str, entities: list[object], stage: str) -> Variables:
    """The last call for a host reads the host_vars beside the playbook."""
    variables: Variables = ansible_get_vars_from_path(loader, path, entities, stage)
    machine = machine_of(entities[0]) if entities else None
    return {**variables, **machine.layer()} if machine else variables


def get_vars(*args: object, **kwargs: object) -> Variables:
    given = GET_VARS_SIGNATURE.bind(*args, **kwargs).arguments
    machine = machine_of(given.get("host"))
    variables: Variables = ansible_get_vars(*args, **kwargs)
    if machine:
        for view in (variables, variables.get("vars")):
            if isinstance(view, MutableMapping):
                machine.give_way(view, given.get("play"), given.get("task"))
        if any(name in variables for name in ("ansible_password", "ansible_ssh_pass", "ansible_ssh_password")):
            stand_in_for_sshpass()
    return variables


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "mctl_connection"

    def v2_playbook_on_play_start(self, play: Play) -> None:
        # Before add_host can change one, and before a worker has to read the inventory for itself.
        for host in play.get_variable_manager()._inventory.hosts.values():
            machine_of(host)


PLAY_CHOOSES_USER = os.environ.get("MCTL_ANSIBLE_PLAY_CHOOSES_USER") == "true"

ansible_get_vars_from_path, ansible_get_vars = manager.get_vars_from_path, manager.VariableManager.get_vars
GET_VARS_SIGNATURE = inspect.signature(ansible_get_vars)
manager.get_vars_from_path, manager.VariableManager.get_vars = get_vars_from_path, get_vars

# Without this, as when an Ansible cannot load the plugin, the wrapper trusts no variable.
os.environ["MCTL_ANSIBLE_VARS_CHECKED"] = "1"
