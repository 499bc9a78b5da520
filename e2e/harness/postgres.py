"""Three PostgreSQL servers on loopback, with a commit on two disks before it is acknowledged."""

import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

from .process import Process, output, server_program, until

PRIMARY_PORT = 5432
STANDBYS = {"b": 5433, "c": 5434}
SETTINGS = f"""
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 300
shared_buffers = 1GB
max_wal_size = 4GB
fsync = on
synchronous_commit = on
synchronous_standby_names = 'ANY 1 ({", ".join(STANDBYS)})'
"""


def connection(port: int = PRIMARY_PORT) -> str:
    return f"host=127.0.0.1 port={port} user=postgres"


def command(program: str, *arguments: str) -> list[str]:
    # PostgreSQL refuses to run as root, so root goes by another number.
    disguise = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    return [*disguise, str(server_program(program)), *arguments]


def sql(statement: str) -> str:
    return output(command("psql", "-XAt", "-c", statement, connection())).strip()


def start_postgres(stack: ExitStack, folder: Path) -> list[Process]:
    def start(name: str, port: int) -> Process:
        line = command("postgres", "-D", f"{folder}/postgres-{name}", "-p", str(port))
        # On this signal it takes its children with it.
        server = Process(line, folder / f"postgres-{name}.log", stop_signal=signal.SIGQUIT)
        is_ready = command("pg_isready", "-q", "-d", connection(port))
        stack.enter_context(server).wait_for(lambda: subprocess.call(is_ready) == 0)
        return server

    output(command("initdb", "-U", "postgres", "--no-locale", f"{folder}/postgres-a"))
    with (folder / "postgres-a/postgresql.conf").open("a") as settings:
        settings.write(SETTINGS)
    servers = [start("a", PRIMARY_PORT)]
    for name, port in STANDBYS.items():
        source = f"{connection()} application_name={name}"
        copy = ["--write-recovery-conf", "--create-slot", f"--slot={name}", "--checkpoint=fast"]
        output(command("pg_basebackup", *copy, "-d", source, "-D", f"{folder}/postgres-{name}"))
        servers.append(start(name, port))
    in_quorum = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'quorum'"
    until(lambda: sql(in_quorum) == str(len(STANDBYS)), "both standbys to join the quorum")
    return servers
