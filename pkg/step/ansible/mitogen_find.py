"""Prints the folder of Mitogen's strategy plugins, as Ansible's own Python finds it.

The arguments are a mode, and the folders that Ansible searches for strategies. In
the mode "try", Mitogen is loaded too, which fails if it does not fit this Ansible.
"""

import importlib
import importlib.util
import os
import sys

MISSING, UNFIT = 3, 4

# Older Mitogens refuse an Ansible that they do not know. Newer ones accept any, so this has the first
# Mitogen that works with each release of ansible-core, the newest first.
LEAST_MITOGEN = [((2, 21), (0, 3, 50))]


def check_versions() -> None:
    ansible = tuple(map(int, importlib.import_module("ansible.release").__version__.split(".")[:2]))
    mitogen = importlib.import_module("mitogen").__version__[:3]
    for release, least in LEAST_MITOGEN:
        if ansible >= release and mitogen < least:
            raise ImportError(f"this Ansible needs Mitogen {'.'.join(map(str, least))} or later")


def main(mode: str, *folders: str) -> int:
    # A copy that was only unpacked is known by its place in the user's configuration.
    for folder in reversed(folders):
        if os.path.exists(os.path.join(folder, "mitogen_linear.py")):
            sys.path.insert(0, os.path.normpath(os.path.join(folder, "../../..")))
    spec = importlib.util.find_spec("ansible_mitogen")
    if spec is None or spec.origin is None:
        return MISSING
    if mode == "try":
        try:
            importlib.import_module("ansible_mitogen.loaders")
            check_versions()
        except Exception as error:  # noqa: BLE001 - a misfit can raise anything
            print(str(error).strip().split("\n\n")[0].replace("\n", " "))
            return UNFIT
    print(os.path.join(os.path.dirname(spec.origin), "plugins", "strategy"))
    return 0


sys.exit(main(*sys.argv[1:]))
