"""Records what a Python process reads and writes on the host, for mctl's cache.

It is installed before Ansible starts, in the controller and in each module that runs on the host.
Workers are forked, and so inherit it. docs/dev/cache.md describes the method and the records.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import site
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import islice
from types import FrameType
from typing import Union

Path = Union[str, bytes, int, "os.PathLike[str]", None]  # a module may run on an old Python

LOG = os.environ["MCTL_ANSIBLE_RECORD"]
WORKSPACE = os.path.dirname(LOG) + "/"
STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"

# Ansible sets this for the modules that it starts, so the controller does not have it.
TOKEN_VARIABLE = "MCTL_ANSIBLE_RECORD_TOKEN"
TOKEN = os.environ.get(TOKEN_VARIABLE)

# What Ansible makes for one task and removes again.
SCRATCH = re.compile(r"/(ansible-(tmp|local|moduletmp)-\d|ansible_[^/]*payload_|ansible_mitogen_)")
NOT_FILES = ("/proc/", "/sys/", "/dev/")
BYTECODE = re.compile(r"/__pycache__/([^/]+?)\.[^/.]+(\.opt-\d)?\.pyc$")
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
NAMELESS = getattr(os, "O_TMPFILE", -1)  # the path of such a file is only the folder for temporary ones

# These functions of os.path and pathlib answer only with a path's type.
ASKS_FOR_TYPE = {"exists", "lexists", "isfile", "isdir", "islink", "ismount", "realpath", "_joinrealpath", "samefile"}
ASKS_FOR_TYPE |= {"is_file", "is_dir", "is_symlink"}

# Ansible's own modules ask these about the host or a file's attributes. They read no file of the user's.
HARMLESS_PROGRAMS = {"chattr", "file", "getfacl", "ldconfig", "locale", "lsattr", "uname"}
ASKS_ABOUT_HOST = {"ctypes.util", "platform", "uuid"}  # and so do these modules of Python's
# These start SSH, a module, or a program whose answer cannot change the result, such as a vault's password script.
STARTS_OWN_PROGRAMS = re.compile(
    r"(ansible|ansible_collections\.ansible\.builtin)\.(plugins\.connection|utils\.(display|ssh_functions)|parsing\.vault|_internal\._ssh|cli)\b"
    r"|(ansible_)?mitogen\b"
)
# What Ansible itself looks up in the environment is about the terminal and the way to run programs.
IS_ANSIBLE_ITSELF = re.compile(r"ansible\.(?!plugins\.(lookup|filter|test|vars|inventory|action)\.|modules\.)|(ansible_)?mitogen\b")
# These write logs and reports, which are no result of the step.
DISPLAYS = re.compile(r"^logging$|\.plugins\.callback\.(?!mctl_)")

real_stat, real_lstat = os.stat, os.lstat


class Recorder(threading.local):
    busy = False  # while it is set, the recorder's own calls are not recorded


recorder = Recorder()
written: set[tuple[str, ...]] = set()
task = ""  # the name of the one that this process runs, if it knows
overwriting = False  # whether that task reads its destination only to see whether it has to write it


def write(kind: str, subject: str = "", detail: str = "") -> None:
    """Appends a record at once, because a worker may end without a flush. Modules close descriptors, so it keeps none."""
    if (kind, subject, detail) in written:
        return
    written.add((kind, subject, detail))
    line = (json.dumps({"kind": kind, "subject": subject, "detail": detail, "task": task, "module": TOKEN is not None}) + "\n").encode()
    log = os.open(LOG, os.O_WRONLY | os.O_APPEND)
    try:
        if os.write(log, line) < len(line):
            raise OSError("the disk is full")
    finally:
        os.close(log)


def note(work: Callable[..., None], *args: object) -> None:
    """Does the recorder's work. Its failure must not be the play's, and must not leave a record that looks whole."""
    if recorder.busy:
        return
    recorder.busy = True
    try:
        work(*args)
    except Exception as error:  # noqa: BLE001
        try:
            write("failed", repr(error))
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(LOG)
    finally:
        recorder.busy = False


def frames() -> Iterator[FrameType]:
    """Yields the callers of the recorder, the nearest first. There are none while Python opens its script."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_standard(path: str) -> bool:
    return path.startswith("<frozen") or (path.startswith(STANDARD_LIBRARY) and "-packages" not in path)


def caller() -> str:
    """Returns the name of the nearest module that is not Python's own."""
    return next((module_of(frame) for frame in frames() if not is_standard(frame.f_code.co_filename)), "")


def gathers_facts() -> bool:
    """The host's facts count as a whole, and only if a template uses one."""
    return TOKEN is not None and any("/module_utils/facts/" in frame.f_code.co_filename for frame in frames())


def absolute(path: Path, folder: int | None = None) -> str | None:
    """Returns the path as mctl is to look at it, or None if it is of no concern."""
    if isinstance(path, int):
        return None
    name = os.fsdecode("." if path is None else path)
    if not name or "\0" in name:
        return None
    if not name.startswith("/"):
        if folder is not None and folder >= 0:
            if not os.path.isdir("/proc/self/fd"):
                return None  # only the removal of a tree does this
            name = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), name)
        else:
            name = os.path.join(os.getcwd(), name)
    above, up, below = (name + "/").rpartition("/../")
    if up and os.path.realpath(above + up) != os.path.normpath(above + up):  # it goes up from where a link has led
        record_links(above)
        name = os.path.join(os.path.realpath(above + up), below)
    name = os.path.normpath(name)
    if name.startswith(WORKSPACE):  # which has links to the lab's group_vars
        name = os.path.realpath(name)
    return None if name.startswith(NOT_FILES) or is_standard(name) or SCRATCH.search(name) else name


def record_links(path: str) -> None:
    while path != os.path.dirname(path):
        if os.path.islink(path):
            read("link", path)
        path = os.path.dirname(path)


looked_at: set[tuple[str, object]] = set()


def read(how: str, path: Path, folder: int | None = None) -> None:
    """Records a look at a path, with a stamp by which mctl can tell that it has changed since."""
    key = (how, path)
    if key in looked_at or (how == "content" and overwriting and caller() == "ansible.utils.hashing"):
        return
    name = absolute(path, folder)
    if name is None or gathers_facts():
        return
    if name == path:
        looked_at.add(key)
    name = BYTECODE.sub(r"/\1.py", name)
    try:
        info = real_lstat(name) if how == "link" else real_stat(name)
        stamp = f"{info.st_ino}:{info.st_ctime_ns}"
    except OSError:
        stamp = ""
    write(how if TOKEN is None or how != "content" else "module-content", name, stamp)


def version_of(name: str) -> str:
    """Returns what inputs.VersionOf would."""
    import hashlib

    try:
        mode = real_lstat(name).st_mode
        if stat.S_ISLNK(mode):
            return json.dumps({"kind": "link", "content": os.readlink(name)})
        if stat.S_ISDIR(mode):
            return json.dumps({"kind": "folder", "mode": mode & 0o777})
        if not stat.S_ISREG(mode):
            return json.dumps({"kind": "other"})
        digest = hashlib.sha256()
        with open(name, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except (FileNotFoundError, NotADirectoryError):
        return "{}"
    except PermissionError:
        return json.dumps({"kind": "other"})
    return json.dumps({"kind": "file", "content": digest.hexdigest()[:32]})


changed: set[str] = set()


def change(path: Path, folder: int | None = None, follow: bool = False, kind: str = "write") -> None:
    """Records that a path is about to change, with what it has until then."""
    name = absolute(path, folder)
    if name and follow and os.path.islink(name):
        read("link", name)
        name = absolute(os.path.realpath(name))
    if name is None or (name in changed and kind == "write") or "/__pycache__/" in name:
        return
    changed.add(name)
    if TOKEN is None and not name.endswith("/__pycache__") and any(DISPLAYS.search(module_of(frame)) for frame in frames()):
        write("display", name)
    else:
        write(kind, name, version_of(name))


def on_open(path: Path, _mode: object, flags: int) -> None:
    if flags & NAMELESS == NAMELESS:
        return
    if flags & WRITING:
        if flags & os.O_RDWR and not flags & os.O_TRUNC:
            read("type", path)
        change(path, follow=True)
    # The event does not have the folder from which rmtree opens a name.
    elif not any(frame.f_code.co_name.startswith("_rmtree") for frame in islice(frames(), 1)):
        read("content", path)


def on_list(path: Path) -> None:
    # An import lists each folder on the search path, and on_import records what it was looking for.
    if not any("importlib._bootstrap" in frame.f_code.co_filename for frame in islice(frames(), 1)):
        read("entries", path)


def on_import(name: str, *_: object) -> None:
    if name == "ansible.module_utils.basic" and TOKEN is not None:
        write("module", TOKEN)
    if "." not in name and name not in getattr(sys, "stdlib_module_names", ()):
        for folder in sys.path:
            read("type", os.path.join(folder, name))
            read("type", os.path.join(folder, name + ".py"))


def on_rename(source: Path, target: Path, source_folder: int, target_folder: int) -> None:
    name = absolute(target, target_folder)
    if name and isinstance(source, (str, bytes)) and os.path.isdir(source):
        write("unseen", "moves the folder " + os.path.basename(name))
    change(source, source_folder)
    change(target, target_folder)


def on_program(program: Path, *_: object) -> None:
    name = os.path.basename(os.fsdecode(program)) if isinstance(program, (str, bytes, os.PathLike)) else "a program"
    is_command = any(frame.f_code.co_filename.endswith("/modules/command.py") for frame in frames())
    if (name in HARMLESS_PROGRAMS and not is_command) or STARTS_OWN_PROGRAMS.match(caller()) or gathers_facts():
        return
    if any(module_of(frame) in ASKS_ABOUT_HOST for frame in frames()):
        return
    if TOKEN == "mitogen" and "mitogen.core" not in sys.modules:  # its first stage starts Python again
        return
    write("unseen", "starts " + name)


EVENTS: dict[str, Callable[..., None]] = {
    "open": on_open,
    "import": on_import,
    "os.listdir": on_list,
    "os.scandir": on_list,
    "os.rename": on_rename,
    "os.remove": change,
    "os.rmdir": change,
    "os.mkdir": lambda path, _mode, folder: change(path, folder),
    "os.chmod": lambda path, _mode, folder: change(path, folder, follow=True),
    "os.truncate": lambda path, _length: change(path, follow=True),
    "os.link": lambda _source, path, _source_folder, folder: change(path, folder),
    "os.symlink": lambda _target, path, folder: change(path, folder),
    "subprocess.Popen": on_program,
    "os.exec": on_program,
    "os.posix_spawn": on_program,
    "os.spawn": lambda _mode, path, *_: on_program(path),
    "os.system": lambda _command: on_program("sh"),
}


def audit(event: str, args: tuple[object, ...]) -> None:
    if event in EVENTS:
        note(EVENTS[event], *args)


class Watched:
    """A function of os that has no audit event. It is no Python function, which a class would bind as a method."""

    def __init__(self, name: str, follows: bool, details: bool) -> None:
        self.function: Callable[..., object] = getattr(os, name)
        self.__name__, self.follows, self.details = name, follows, details
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if self.function in supported:
                supported.add(self)
        setattr(os, name, self)

    def __call__(self, path: Path, *args: object, **options: object) -> object:
        note(self.record, path, sys._getframe(1), options)
        return self.function(path, *args, **options)

    def record(self, path: Path, asker: FrameType, options: dict[str, int]) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        if any(module_of(frame) == "uuid" for frame in islice(frames(), 4)):
            return  # it searches PATH for a program that tells the host's MAC, of which Ansible makes its ids
        follows, folder = self.follows and options.get("follow_symlinks", True), options.get("dir_fd")
        if asker.f_code.co_name in ("realpath", "_joinrealpath") and not os.path.islink(path) and os.path.isdir(path):
            return  # a folder on the way to a path counts only through what is read in it
        read("type" if follows else "link", path, folder)
        while asker.f_code.co_name in ("stat", "lstat") and module_of(asker).startswith("pathlib") and asker.f_back:
            asker = asker.f_back
        if self.details and not (asker.f_code.co_name in ASKS_FOR_TYPE and is_standard(asker.f_code.co_filename)):
            read("details", path, folder)


def on_variable(name: str | bytes) -> None:
    for frame in frames():
        module, function = module_of(frame), frame.f_code.co_name
        if module in ("os", "collections.abc", "_collections_abc", "ansible.utils.py3compat"):
            if function in ("copy", "__iter__", "update"):  # the whole environment is handed on
                return
        elif module == "ansible.config.manager":
            return write("setting", os.fsdecode(name))
        elif (module == "posixpath" and function != "expanduser") or function == "env_fallback":
            return write("variable", os.fsdecode(name))
        elif is_standard(frame.f_code.co_filename) or IS_ANSIBLE_ITSELF.match(module) or gathers_facts():
            return
        else:
            return write("variable", os.fsdecode(name))


def install() -> None:
    environment = type(os.environ)
    get_variable: Callable[..., object] = environment.__getitem__

    def get_and_record(self: os._Environ[str], name: str) -> object:
        if isinstance(name, (str, bytes)):
            note(on_variable, name)
        return get_variable(self, name)

    setattr(environment, "__getitem__", get_and_record)  # noqa: B010 - mypy takes no assignment to a method
    Watched("stat", follows=True, details=True)
    Watched("lstat", follows=False, details=True)
    Watched("access", follows=True, details=False)
    Watched("readlink", follows=False, details=False)
    sys.addaudithook(audit)
    if TOKEN is None:
        note(read, "content", sys.executable)
        note(read, "type", site.USER_SITE or "")
