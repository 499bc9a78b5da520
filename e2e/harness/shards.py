"""Three PostgreSQL servers or three MariaDB servers, as a team that shards by hand has them."""

import getpass
import shutil
import signal
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from . import postgres
from .process import Process, output

PASSWORD = "not-to-be-shown"


@dataclass
class Shard:
    port: int
    url: str
    client: list[str]

    def sql(self, database: str, script: str) -> str:
        return output([*self.client, database], script)

    def answers(self) -> bool:
        return subprocess.run(self.client, input=b"", capture_output=True).returncode == 0


def start_postgres_shards(stack: ExitStack, folder: Path, certificate: Path) -> list[Shard]:
    """They also take TLS, with the certificate in that folder."""
    first = folder / "postgres"
    output(postgres.command("initdb", "-U", "postgres", "--no-locale", "-NEUTF8", str(first)))
    shards = []
    for port in (5441, 5442, 5443):
        data = shutil.copytree(first, folder / f"postgres-{port}")
        settings = ["fsync=off", "unix_socket_directories=", "timezone=Asia/Tokyo", "ssl=on"]
        settings += [f"ssl_cert_file={certificate}/tls.crt", f"ssl_key_file={certificate}/tls.key"]
        flags = [f"--{setting}" for setting in settings]
        command = postgres.command("postgres", "-D", str(data), "-p", str(port), *flags)
        server = Process(command, folder / f"{data.name}.log", stop_signal=signal.SIGQUIT)
        client = ["-XAtq", "-vON_ERROR_STOP=1", "-h127.0.0.1", f"-p{port}", "-Upostgres"]
        url = f"postgres://postgres:{PASSWORD}@127.0.0.1:{port}"
        shards.append(Shard(port, url, postgres.command("psql", *client)))
        stack.enter_context(server).wait_for(shards[-1].answers)
    return shards


def start_mariadb_shards(stack: ExitStack, folder: Path) -> list[Shard]:
    """From Debian's mariadb-server-core and mariadb-client-core."""
    first = folder / "mariadb"
    shared = ["--no-defaults", f"--user={getpass.getuser()}", "--innodb-log-file-size=8M"]
    plain_root = "--auth-root-authentication-method=normal"
    output(["mariadb-install-db", *shared, f"--datadir={first}", plain_root, "--skip-test-db"])
    shards = []
    for port in (3311, 3312, 3313):
        data = shutil.copytree(first, folder / f"mariadb-{port}")
        command = ["/usr/sbin/mariadbd", *shared, f"--datadir={data}", f"--port={port}"]
        command += ["--bind-address=127.0.0.1", "--socket=socket", "--default-time-zone=+09:00"]
        command += ["--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=0"]
        client = ["mariadb", "--no-defaults", "-h127.0.0.1", f"-P{port}", "-uroot", "-N"]
        client.append("--default-character-set=utf8mb4")
        shard = Shard(port, f"mysql://reader:{PASSWORD}@127.0.0.1:{port}", client)
        stack.enter_context(Process(command, folder / f"{data.name}.log")).wait_for(shard.answers)
        shard.sql("mysql", f"GRANT SELECT, TRIGGER ON *.* TO reader IDENTIFIED BY '{PASSWORD}'")
        shards.append(shard)
    return shards
