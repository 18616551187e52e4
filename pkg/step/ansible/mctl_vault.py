"""Tells mctl what Ansible decrypts, so that mctl can keep it out of the evidence.

It loads without being enabled. The texts go through a socket beside this file, and never to the disk.
"""

from __future__ import annotations

import socket
from pathlib import Path
from typing import TYPE_CHECKING

from ansible import context
from ansible.errors import AnsibleError
from ansible.parsing.vault import VaultLib, is_encrypted_file
from ansible.plugins.callback import CallbackBase

if TYPE_CHECKING:
    from ansible.playbook import Playbook

DOCUMENTATION = """
name: mctl_vault
type: aggregate
short_description: tells mctl which values to mask
description: Sends each decrypted vault to mctl, which stores only fingerprints of it.
"""

SOCKET = str(Path(__file__).with_name("v"))
told: set[bytes] = set()


def tell(plaintext: bytes) -> None:
    """Returns once mctl has recorded a text, so that no task can use it earlier."""
    if plaintext in told:
        return
    with socket.socket(socket.AF_UNIX) as mctl:
        mctl.connect(SOCKET)
        mctl.sendall(plaintext)
        mctl.shutdown(socket.SHUT_WR)
        answer = mctl.makefile(encoding="utf-8").read()
    if answer != "ok":
        raise AnsibleError(f"mctl could not note a vault's values, to keep them out of the evidence: {answer}")
    told.add(plaintext)


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "mctl_vault"

    def __init__(self) -> None:
        super().__init__()
        # Files, single values and the unvault filter all end here. The workers are forked, and inherit the change.
        decrypt = VaultLib.decrypt_and_get_vault_id

        def decrypt_and_tell(*args: object, **kwargs: object) -> tuple[bytes, ...]:
            result: tuple[bytes, ...] = decrypt(*args, **kwargs)
            tell(result[0])
            return result

        VaultLib.decrypt_and_get_vault_id = decrypt_and_tell

    def v2_playbook_on_start(self, playbook: Playbook) -> None:
        """Decrypts again what Ansible read before it loaded callbacks: inventories, extra vars and roles' vars."""
        loader = playbook.get_loader()
        paths = [Path(name) for name in loader._FILE_CACHE]
        for source in map(Path, context.CLIARGS["inventory"]):
            paths += [source, *source.glob("*")]
        for path in filter(Path.is_file, paths):
            try:
                with path.open("rb") as file:
                    if is_encrypted_file(file):
                        loader._get_file_contents(str(path))
            except (AnsibleError, OSError):
                continue  # Ansible could not read it either
