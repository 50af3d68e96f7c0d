"""Throw-away servers on a free loopback port. A test that needs a missing one is skipped."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

START_SECONDS = 90


@dataclass
class Server:
    port: int
    folder: Path  # the server may read and write here
    url: str = ""  # of its administrator, who needs no password; add "/DATABASE"
    restart: Callable[..., None] | None = None


def program(name, package):
    """On PATH, or where Debian keeps it."""
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    places = [os.environ.get("PATH", ""), "/usr/sbin", *map(str, versions)]
    found = shutil.which(name, path=os.pathsep.join(places))
    return found or pytest.skip(f"{name} is not installed (Debian's package: {package})")


@contextmanager
def postgresql(synced=False, tls=False):
    """Its first database is `postgres`. Accounts that a test adds need their passwords."""
    psycopg = pytest.importorskip("psycopg")
    initdb = Path(program("initdb", "postgresql")).resolve()
    with _place() as server:
        data, options = server.folder / "data", {"cwd": server.folder}
        if os.geteuid() == 0:  # which PostgreSQL refuses to be
            shutil.chown(server.folder, "nobody")
            options["user"] = "nobody"
        _run([initdb, "-D", data, "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"], **options)
        (data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        server.url = f"postgresql://postgres@127.0.0.1:{server.port}"
        command = [initdb.with_name("postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(server.port)]
        command += ["-k", "", *([] if synced else ["-F"])]  # no Unix socket
        if tls:
            pem = certificate(server.folder, options.get("user"))
            command += ["-l", "-c", f"ssl_cert_file={pem}", "-c", f"ssl_key_file={pem}"]
        with ExitStack() as stack:

            def restart(pause_seconds=0):
                """As after a crash: the server is given no time to shut down."""
                stack.close()
                time.sleep(pause_seconds)
                stack.enter_context(
                    _running(command, server, lambda: psycopg.connect(server.url), signal.SIGQUIT, **options)
                )

            server.restart = restart
            restart()
            yield server


@contextmanager
def mariadb(tls=False):
    pymysql = pytest.importorskip("pymysql")
    daemon, install = (program(name, "mariadb-server") for name in ("mariadbd", "mariadb-install-db"))
    with _place() as server:
        common = ["--no-defaults", f"--datadir={server.folder}/data", f"--user={getpass.getuser()}"]
        common += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
        _run([install, *common, "--auth-root-authentication-method=normal", "--skip-test-db"])
        server.url = f"mysql://root@127.0.0.1:{server.port}"
        command = [daemon, *common, "--bind-address=127.0.0.1", f"--port={server.port}"]
        pem = tls and certificate(server.folder)
        command += [f"--ssl-cert={pem}", f"--ssl-key={pem}"] if tls else ["--skip-ssl"]
        command += [
            f"--socket={server.folder}/socket",
            "--skip-name-resolve",
            "--character-set-server=utf8mb4",
        ]

        def connect():
            return pymysql.connect(host="127.0.0.1", port=server.port, user="root", ssl_disabled=True)

        with _running(command, server, connect, signal.SIGKILL):
            yield server


@contextmanager
def pgbouncer(upstream, mode, **settings):
    """In front of a PostgreSQL server, for its administrator."""
    psycopg, daemon = pytest.importorskip("psycopg"), program("pgbouncer", "pgbouncer")
    with _place() as server:
        settings |= {"listen_addr": "127.0.0.1", "listen_port": server.port, "unix_socket_dir": ""}
        settings |= {"auth_type": "trust", "auth_file": server.folder / "users", "pool_mode": mode}
        (server.folder / "users").write_text('"postgres" ""\n')
        (config := server.folder / "config").write_text(
            f"[databases]\n* = host=127.0.0.1 port={upstream.port}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        options = {}
        if os.geteuid() == 0:  # which PgBouncer refuses to be
            shutil.chown(server.folder, "nobody")
            options["user"] = "nobody"
        server.url = f"postgresql://postgres@127.0.0.1:{server.port}"
        with _running(
            [daemon, config], server, lambda: psycopg.connect(server.url), signal.SIGKILL, **options
        ):
            yield server


def certificate(folder, owner=None):
    """`folder/cert.pem`: a self-signed certificate for 127.0.0.1, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=t")
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := folder / "cert.pem").write_bytes(signed.public_bytes(pem) + private)
    path.chmod(0o600)
    if owner:
        shutil.chown(path, owner)
    return path


@contextmanager
def sshd():
    """It admits the current user with `folder/key`, and `folder/known_hosts` holds its own key."""
    daemon, keygen = program("sshd", "openssh-server"), program("ssh-keygen", "openssh-client")
    with _place() as server:
        folder = server.folder
        for name in ("key", "host_key"):
            _run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", folder / name])
        (folder / "known_hosts").write_text(
            f"[127.0.0.1]:{server.port} {(folder / 'host_key.pub').read_text()}"
        )
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{server.port}\nHostKey {folder}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/key.pub\nAuthenticationMethods publickey\nStrictModes no\n"
            f"KexAlgorithms curve25519-sha256\nPermitUserRC no\nSetEnv HOME={folder}\n"
        )
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        command = [daemon, "-D", "-e", "-f", folder / "config"]
        with _running(command, server, lambda: socket.create_connection(("127.0.0.1", server.port))):
            yield server


@contextmanager
def _place():
    # Not under pytest's own folder, which other users cannot enter.
    with tempfile.TemporaryDirectory(prefix="server-", ignore_cleanup_errors=True) as folder:
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        yield Server(port, Path(folder))


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def _running(command, server, connect, stop=signal.SIGTERM, **options):
    log, deadline = server.folder / "log", time.monotonic() + START_SECONDS
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **options) as process,
    ):
        try:
            while not _answers(connect):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield
        finally:
            process.send_signal(stop)


def _answers(connect):
    with suppress(Exception):
        connect().close()
        return True
    return False
