"""A local socket that leads to an engine behind ssh, by the user's own ssh and its settings.

The SDK's transport for the ssh program buffers what it reads, which stalls an attached stream.
"""

import atexit
import shlex
import shutil
import socket
import subprocess
import threading
from urllib.parse import unquote, urlsplit

from .leftovers import temporary_folder

_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=10", "ServerAliveCountMax=3")


class Tunnel:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        remote = ["docker", *([f"--host=unix://{parts.path}"] if parts.path.strip("/") else [])]
        self._command = ["ssh", "-T", *(f"-o{option}" for option in _OPTIONS)]
        self._command += ["-l", unquote(parts.username)] if parts.username else []
        self._command += ["-p", str(parts.port)] if parts.port else []
        self._command += ["--", str(parts.hostname), shlex.join([*remote, "system", "dial-stdio"])]
        self.complaint = ""  # the last thing that ssh said
        folder = temporary_folder()
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        self.url = f"unix://{folder}/engine.sock"
        self._listener = socket.create_server(f"{folder}/engine.sock", family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection:
            try:
                ended = subprocess.run(
                    self._command,
                    stdin=connection.fileno(),
                    stdout=connection.fileno(),
                    stderr=subprocess.PIPE,
                    start_new_session=True,  # it must outlast Ctrl-C, to remove our containers
                )
                self.complaint = " ".join(ended.stderr.decode(errors="replace").split())
            except OSError as error:
                self.complaint = f"ssh: {error.strerror}"
