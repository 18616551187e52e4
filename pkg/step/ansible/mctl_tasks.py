"""Tells mctl's recorder what only Ansible knows: the task, what SSH copies, and the variables that are used.

This is a callback plugin only so that Ansible loads it before the first play.
"""

from __future__ import annotations

import functools
import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from ansible import constants
from ansible.executor.task_executor import TaskExecutor
from ansible.plugins.action import ActionBase
from ansible.plugins.callback import CallbackBase
from ansible.plugins.connection import ConnectionBase
from ansible.plugins.lookup import LookupBase
from ansible.vars.hostvars import HostVarsVars
from jinja2.runtime import Context

if TYPE_CHECKING:
    import mctl_record as record
else:
    record = sys.modules.get("mctl_record")

# The variables whose values differ between two copies of a lab. "vars" stands for any.
OF_ONE_LAB = {"mctl_ports", "ansible_port", "ansible_ssh_port", "vars"}
# Patterns for the texts that do, such as the lab's path.
MARKS = [re.compile(pattern) for pattern in json.loads(os.environ.get("MCTL_ANSIBLE_RECORD_MARKS", "[]"))]
MITOGEN = "mitogen"  # the token of its one Python for all the modules on the host

# The variables of the task that this process runs.
task_variables: Mapping[str, object] = {}


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "mctl_tasks"


def watch(cls: type, name: str, before: Callable[..., None], after: Callable[..., None] | None = None) -> None:
    """Has the recorder see the calls of a method, if the class itself has it."""
    if name not in vars(cls):
        return
    method: Callable[..., object] = vars(cls)[name]

    @functools.wraps(method)
    def watched(*args: object, **kwargs: object) -> object:
        record.note(lambda: before(*args, **kwargs))
        result = method(*args, **kwargs)
        if after:
            record.note(after, args[0], result)
        return result

    setattr(cls, name, watched)


def watch_plugins(base: type, name: str, before: Callable[..., None], after: Callable[..., None] | None = None) -> None:
    """Is watch for a class and all its subclasses, also those that are loaded later."""
    pending = [base]
    for cls in pending:
        pending += [subclass for subclass in cls.__subclasses__() if subclass not in pending]
        watch(cls, name, before, after)
    earlier = vars(base).get("__init_subclass__")

    def on_subclass(cls: type, /, **kwargs: object) -> None:
        (earlier.__get__(None, cls) if earlier else super(base, cls).__init_subclass__)(**kwargs)  # type: ignore[arg-type]
        watch(cls, name, before, after)

    setattr(base, "__init_subclass__", classmethod(on_subclass))  # noqa: B010 - mypy takes no assignment to a method


def on_task(executor: TaskExecutor) -> None:
    global task_variables
    record.task, task_variables = str(executor._task.get_name()), executor._job_vars


def use(name: object, variables: Mapping[str, object]) -> None:
    if not isinstance(name, str):
        return
    if name in OF_ONE_LAB:
        record.write("uses", name)
    elif name.startswith("ansible_"):
        facts = variables.get("ansible_facts")
        if isinstance(facts, Mapping) and (name in facts or name[len("ansible_") :] in facts or name == "ansible_facts"):
            record.write("fact", str(variables.get("inventory_hostname")))


def on_lookup(lookup: LookupBase, terms: list[object], *_: object, **__: object) -> None:
    if type(lookup).__module__.endswith(".vars"):
        for term in terms:
            use(term, task_variables)


def is_local(connection: ConnectionBase) -> bool:
    return str(connection.transport).endswith("local")


def on_sent(text: str) -> None:
    text = re.sub(r"ansible-tmp-[\d.-]+", "", text)  # whose numbers may look like a port
    for mark in MARKS:
        if mark.search(text):
            record.write("sent", mark.pattern)


def on_module(action: ActionBase, module_name: str | None = None, module_args: object = None, *_: object, **__: object) -> None:
    connection, task = action._connection, action._task
    if not is_local(connection):
        if "ssh" not in connection.transport and "paramiko" not in connection.transport:
            record.write("unseen", f"uses the connection {connection.transport}")
        return on_sent(repr([task.args if module_args is None else module_args, task.environment]))
    if re.search(r"(^|\.)setup$", module_name or task.action):
        return record.write("gathered", str(task.delegate_to if task.delegate_facts else task_variables.get("inventory_hostname")))
    by_mitogen = any(MITOGEN in cls.__module__ for cls in type(action).__mro__)
    if task.async_val or (by_mitogen and connection.become):
        return record.write("unseen", "runs a module in the background or as another user")
    # The module answers with the token, unless it runs where the recorder does not, as under sudo.
    token = os.environ[record.TOKEN_VARIABLE] = MITOGEN if by_mitogen else os.urandom(8).hex()
    return record.write("expect", token, record.task)


def on_command(action: ActionBase, cmd: object = None, *_: object, **__: object) -> None:
    if not is_local(action._connection):
        return on_sent(str(cmd))
    asker = next(module for module in map(record.module_of, record.frames()) if module != __name__)
    if not re.fullmatch(r"ansible\.plugins\.action|.*\.interpreter_discovery|ansible_mitogen\.\w+", asker):
        record.write("unseen", "starts a command")
    return None


def overwrites(action: ActionBase) -> bool:
    """Reports whether an action leaves the same file on the host, whatever was there."""
    name = action._task.action.rpartition(".")[2]
    return name == "fetch" or (name in ("copy", "template") and is_local(action._connection) and action._task.args.get("force", True) is True)


def before_action(action: ActionBase, *_: object, **__: object) -> None:
    record.overwriting = action._task.action.rpartition(".")[2] == "fetch"


def after_action(action: ActionBase, result: object) -> None:
    if overwrites(action) and isinstance(result, dict) and not result.get("failed") and os.path.isfile(result.get("dest", "")):
        record.change(result["dest"], follow=True, kind="overwrite")


def on_put(connection: ConnectionBase, in_path: str, out_path: str) -> None:
    record.read("content", in_path)  # which sftp may be the only one to open
    path = os.fsdecode(in_path)
    is_generated = path.startswith(constants.DEFAULT_LOCAL_TMP) and "AnsiballZ_" not in str(out_path)
    if is_generated and not is_local(connection):
        with open(path, encoding="utf-8", errors="replace") as file:
            for line in file:
                on_sent(line)


def on_fetch(_connection: ConnectionBase, in_path: str, out_path: str) -> None:  # the names are those of Ansible's keywords
    record.change(out_path, follow=True)


def install() -> None:
    os.environ[record.TOKEN_VARIABLE] = MITOGEN
    for cls, name in ((TaskExecutor, "run"), (Context, "resolve_or_missing"), (ActionBase, "_execute_module"), (ActionBase, "_low_level_execute_command")):
        getattr(cls, name)  # an Ansible that lacks one cannot be recorded
    watch(TaskExecutor, "run", on_task)
    watch(Context, "resolve_or_missing", lambda _, key: use(key, task_variables))
    watch(HostVarsVars, "__getitem__", lambda host, key: use(key, host._vars))
    watch_plugins(LookupBase, "run", on_lookup)
    watch_plugins(ActionBase, "run", before_action, after_action)
    watch_plugins(ActionBase, "_execute_module", on_module)
    watch_plugins(ActionBase, "_low_level_execute_command", on_command)
    watch_plugins(ConnectionBase, "put_file", on_put)
    watch_plugins(ConnectionBase, "fetch_file", on_fetch)
    record.write("ready")


# An ansible-playbook that a task starts loads this plugin too, and counts as a program.
if record and record.TOKEN is None:
    record.note(install)
