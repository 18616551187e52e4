"""Starts mctl's recorder before Ansible reads anything.

Python imports this file through PYTHONPATH. Where it ignores that variable, as for an Ansible from
pipx, mctl runs this file as the program, with Ansible's own script as its first argument.
"""

import contextlib
import importlib
import os
import runpy
import sys

HERE = os.path.dirname(os.path.abspath(__file__))

if __name__ == "__main__":  # for the modules that run on the host
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [HERE, os.environ.get("PYTHONPATH")]))

sys.path.insert(0, HERE)
with contextlib.suppress(Exception):  # mctl then finds no record, and does not cache the step
    importlib.import_module("mctl_record").install()
sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != os.path.realpath(HERE)]

if __name__ == "__main__":
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
else:
    # This file hides the system's of the same name.
    itself = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = itself
