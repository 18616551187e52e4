"""Tells mctl how a run ended. It prints nothing, and loads without being enabled."""

from __future__ import annotations

import io
import json
import os
import sys
from fnmatch import fnmatch
from typing import TYPE_CHECKING

from ansible import context
from ansible.executor.play_iterator import PlayIterator
from ansible.plugins.callback import CallbackBase

if TYPE_CHECKING:
    from ansible.executor.stats import AggregateStats
    from ansible.executor.task_result import TaskResult
    from ansible.playbook.play import Play
    from ansible.playbook.task import Task

DOCUMENTATION = """
name: mctl_report
type: aggregate
short_description: writes the outcome of a run for mctl
description: Writes the outcome of a run as JSON to the file in MCTL_ANSIBLE_REPORT.
"""


def names(result: TaskResult) -> tuple[str, str]:
    """Returns the names of a result's host and task."""
    # ansible-core 2.19 gave these two their public names.
    host, task = (result.host, result.task) if hasattr(result, "task") else (result._host, result._task)
    return host.get_name(), task.get_name()


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "mctl_report"

    def __init__(self) -> None:
        super().__init__()
        # Taken out, so that an ansible-playbook which a task starts writes no report.
        self.path = os.environ.pop("MCTL_ANSIBLE_REPORT", None)
        self.matches = 0
        self.failed_tasks: dict[str, str] = {}
        self.changes: dict[str, set[str]] = {}
        self.start_at = context.CLIARGS.get("start_at_task")
        self.start_task = "missing" if self.start_at else ""
        if self.start_at:
            self.watch_for_start_task()
        # Ansible does not flush its output, and pipx starts Python with -E, which ignores PYTHONUNBUFFERED.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)

    def watch_for_start_task(self) -> None:
        """Notes when Ansible has found the task, which it tells no callback."""
        initialize = PlayIterator.__init__

        def watched(iterator: PlayIterator, *args: object, **kwargs: object) -> None:
            initialize(iterator, *args, **kwargs)
            if self.start_task and any(state.did_start_at_task for state in iterator._host_states.values()):
                self.start_task = "passed over"

        PlayIterator.__init__ = watched

    def v2_playbook_on_play_start(self, play: Play) -> None:
        self.matches += 1

    def v2_playbook_on_no_hosts_matched(self) -> None:
        self.matches -= 1

    def v2_playbook_on_task_start(self, task: Task, is_conditional: bool) -> None:
        if self.start_task:
            written = (getattr(task, "_ds", None) or {}).get("name")  # by now the task's own is templated
            if any(name == self.start_at or fnmatch(name, self.start_at) for name in (task.get_name(), task.name, written) if isinstance(name, str)):
                self.start_task = ""

    def v2_runner_on_ok(self, result: TaskResult) -> None:
        if result.is_changed():
            host, task = names(result)
            self.changes.setdefault(task, set()).add(host)

    def v2_runner_on_failed(self, result: TaskResult, ignore_errors: bool = False) -> None:
        if ignore_errors:
            self.v2_runner_on_ok(result)  # Ansible's recap counts its change too
            return
        host, task = names(result)
        self.failed_tasks[host] = task

    def v2_playbook_on_stats(self, stats: AggregateStats) -> None:
        if not self.path:
            return
        report = {
            "matched": self.matches > 0,
            "start_task": self.start_task,
            "failed_tasks": self.failed_tasks,
            "changes": [{"task": task, "hosts": sorted(hosts)} for task, hosts in self.changes.items()],
            "hosts": {host: stats.summarize(host) for host in stats.processed},
        }
        with open(self.path, "w", encoding="utf-8") as file:
            json.dump(report, file)
