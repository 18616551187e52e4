"""Names the releases of Ansible and of the Mitogen in the folder that is the argument."""

import sys


def main(folder: str) -> None:
    sys.path.insert(0, folder)
    import ansible.release
    import mitogen

    numbers, suffix = mitogen.__version__[:3], mitogen.__version__[3:]
    version = ".".join(map(str, numbers)) + "".join(map(str, suffix))
    print("Mitogen", version, "and ansible-core", ansible.release.__version__)


main(sys.argv[1])
