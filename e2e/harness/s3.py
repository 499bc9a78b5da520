"""A real S3 server on loopback, and a look into a bucket."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode
from xml.etree import ElementTree

from .process import Process, answers, output, server_program

# The same as in the chart's demo.
BUCKET, KEY_ID, SECRET = "toji", "demo", "demo-secret"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
ENDPOINT = "http://127.0.0.1:9000"
ENVIRONMENT = CREDENTIALS | {"AWS_ENDPOINT": ENDPOINT, "AWS_REGION": "us-east-1"}


@dataclass
class Bucket:
    endpoint: str = ENDPOINT

    def _request(self, method: str, query: str = "") -> str:
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        unsigned_body = ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        curl = ["curl", "-sS", "--fail", "--noproxy", "*", "--retry", "5", "--request", method]
        return output([*curl, *signing, *unsigned_body, f"{self.endpoint}/{BUCKET}{query}"])

    def create(self) -> None:
        self._request("PUT")

    def objects(self, prefix: str) -> dict[str, int]:
        """The names and sizes of the objects under a prefix."""
        found: dict[str, int] = {}
        while True:
            query = "?" + urlencode({"marker": max(found, default=prefix), "prefix": prefix})
            page = ElementTree.fromstring(self._request("GET", query))
            for each in page.findall("{*}Contents"):
                found[each.findtext("{*}Key", "")] = int(each.findtext("{*}Size", ""))
            if page.findtext("{*}IsTruncated") != "true":
                return found

    def sizes(self, prefix: str) -> list[int]:
        return list(self.objects(prefix).values())


def start_minio(stack: ExitStack, folder: Path) -> Process:
    env = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(folder)}
    command = [str(server_program("minio")), "server", "--address=127.0.0.1:9000", f"{folder}/s3"]
    server = stack.enter_context(Process(command, folder / "minio.log", env))
    server.wait_for(lambda: answers(f"{Bucket().endpoint}/minio/health/cluster"))
    return server
