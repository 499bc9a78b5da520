"""Reading metrics: a page of them, and a Prometheus server's answers."""

import json
import time
from typing import Any
from urllib.parse import urlencode

from .process import output, server_program


def fetch(url: str) -> str:
    return output(["curl", "-sS", "--fail-with-body", "--globoff", "--noproxy", "*", url])


def scrape(address: str) -> dict[str, float]:
    """By series. The page must pass promtool's check of names and types."""
    page = fetch(f"http://{address}/metrics")
    output([server_program("promtool", "prometheus"), "check", "metrics"], page)
    lines = (line.rpartition(" ") for line in page.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, _, value in lines}


class Prometheus:
    def __init__(self, address: str) -> None:
        self.address = address

    def get(self, path: str, parameters: dict[str, object]) -> Any:
        url = f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}"
        return json.loads(fetch(url))["data"]

    def values(self, query: str) -> list[float]:
        """The numbers that a graph of the last five minutes would show."""
        times = {"start": time.time() - 300, "end": time.time(), "step": 5}
        series = self.get("query_range", {"query": query, **times})["result"]
        return [float(value) for each in series for _, value in each["values"] if value != "NaN"]
