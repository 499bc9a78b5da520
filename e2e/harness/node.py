"""Google's Node client, through the example that uses it."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from .process import E2E, output


@cache
def _modules() -> str:
    return output([E2E / "clients/node", "--install-only"]).strip()


def query(endpoint: str, secret: Path, database: str, sql: str) -> Any:
    node = [
        "env",
        f"NODE_PATH={_modules()}",
        "no_proxy=*",
        "no_grpc_proxy=" + endpoint.split(":")[0],
    ]
    example = E2E / "examples/game/read.cjs"
    return json.loads(output([*node, "node", example, endpoint, secret, database, sql]))
