"""Ends the command soon after SIGTERM, whatever it is waiting for."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sweeper.cli.shared import tell

_SECONDS_TO_CLEAN_UP = 20  # Slurm kills after 30


@contextmanager
def exiting_soon_after_sigterm(message: str) -> Iterator[None]:
    """Forces an exit soon after SIGTERM. A batch system also stops Ray, so cleanup could take a minute."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)

    def watch() -> None:
        with receiver:
            while (received := receiver.recv(1)) and received[0] != signal.SIGTERM:
                continue
        if received:
            time.sleep(_SECONDS_TO_CLEAN_UP)
            tell(message)
            os._exit(130)  # the ledger survives an abrupt exit

    before = signal.set_wakeup_fd(sender.fileno())
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        sender.close()
