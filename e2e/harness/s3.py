"""A real S3 server on loopback, and a look into a bucket."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from .process import Process, answers, output, server_program

# The same as in the chart's demo.
BUCKET, KEY_ID, SECRET = "toji", "demo", "demo-secret"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}


@dataclass
class Bucket:
    endpoint: str = "http://127.0.0.1:9000"

    def _request(self, method: str) -> str:
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        unsigned_body = ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        curl = ["curl", "-sS", "--fail", "--noproxy", "*", "--retry", "5", "--request", method]
        return output([*curl, *signing, *unsigned_body, f"{self.endpoint}/{BUCKET}"])

    def create(self) -> None:
        self._request("PUT")

    def sizes(self, prefix: str) -> list[int]:
        """The sizes of the objects under a prefix, among the bucket's first thousand."""
        objects = ElementTree.fromstring(self._request("GET")).findall("{*}Contents")
        wanted = [each for each in objects if each.findtext("{*}Key", "").startswith(prefix)]
        return [int(each.findtext("{*}Size", "")) for each in wanted]


def start_minio(stack: ExitStack, folder: Path) -> Process:
    env = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(folder)}
    command = [str(server_program("minio")), "server", "--address=127.0.0.1:9000", f"{folder}/s3"]
    server = stack.enter_context(Process(command, folder / "minio.log", env))
    server.wait_for(lambda: answers(f"{Bucket().endpoint}/minio/health/cluster"))
    return server
