"""A certificate authority made with openssl, as a user would have one."""

from dataclasses import dataclass
from pathlib import Path

from .process import output

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]


@dataclass
class Authority:
    folder: Path

    def __post_init__(self) -> None:
        self.folder.mkdir()
        self._request(self.folder / "ca", f"/CN={self.folder.name}")

    def _request(self, stem: Path, subject: str, *more: str) -> None:
        files = ["-keyout", f"{stem}.key", "-out", f"{stem}.crt"]
        output(["openssl", "req", "-x509", *NEW_KEY, "-subj", subject, *files, *more])

    def issue(self, name: str, *addresses: str) -> Path:
        """A folder in cert-manager's layout, with a certificate for this DNS name."""
        folder, ca = self.folder / name, self.folder / "ca"
        folder.mkdir()
        names = ",".join([f"DNS:{name}", *(f"IP:{address}" for address in addresses)])
        signing = ["-CA", f"{ca}.crt", "-CAkey", f"{ca}.key"]
        uses = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}"]
        self._request(folder / "tls", "/CN=issued", *signing, *uses)
        (folder / "ca.crt").write_text(Path(f"{ca}.crt").read_text())
        return folder
