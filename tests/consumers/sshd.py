"""OpenSSH's server on loopback, which stands in for a board."""

import shlex
import subprocess
from contextlib import contextmanager

from tests.support.processes import eventually, free_ports, listening, program, running


@contextmanager
def sshd(directory, temporary):
    """Yield the command that reaches it. `temporary` is the board's TMPDIR."""
    key, [port] = directory / "key", free_ports(1)
    subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (directory / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\n"
        "PidFile none\nStrictModes no\nPasswordAuthentication no\n"
        f"KbdInteractiveAuthentication no\nSetEnv TMPDIR={temporary}\n"
    )
    known = directory / "known_hosts"
    known.write_text(f"[127.0.0.1]:{port} {key.with_suffix('.pub').read_text()}")
    options = [f"-oUserKnownHostsFile={known}", "-oBatchMode=yes", "-oIdentityAgent=none"]
    command, log = (
        [program("sshd"), "-D", "-e", "-f", directory / "sshd_config"],
        directory / "sshd",
    )
    with running(command, log) as server:
        eventually(lambda: listening(port) or server.poll())
        assert server.poll() is None, log.read_text()
        yield shlex.join(["ssh", "-F", "none", "-i", str(key), *options, f"-p{port}", "127.0.0.1"])
