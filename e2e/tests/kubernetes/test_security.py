"""Certificates and credentials, as the operator issues them."""

import base64
import json

import pytest
from google.api_core import exceptions

import game
from harness import node
from harness.certificates import Authority
from harness.kubernetes import Resource, forwarded, get, kubectl
from harness.process import output, until


def credential(name, **spec):
    resource = Resource("credential", name)
    resource.apply(instance="game", databases=["arcade"], **spec)
    resource.wait()
    return resource


def is_refused(database):
    try:
        database.reload()
    except exceptions.Unauthenticated:
        return True
    return False


def test_an_application_has_its_own_credential_until_that_is_deleted(instance, play, stack):
    address, pods = instance.address(stack, "game-1-a"), instance.uids()
    players = play(address).query("SELECT COUNT(*) FROM Users")[0][0]
    shop = credential("shop", role="ReadOnly")
    folder = instance.secret(stack, "shop-credential")
    reader = game.Game(game.secure_client(address, folder).instance("default").database("arcade"))
    assert reader.name_of(1) == "Player 1"
    with pytest.raises(exceptions.PermissionDenied):
        reader.retire(1)
    count = "SELECT COUNT(*) AS n FROM Users"
    assert node.query(address, folder, "arcade", count) == [{"n": players}]
    assert "42" in kubectl(
        "exec", "game-1-b", "--", "toji", "sql", "--database=arcade", "-eSELECT 42"
    )

    said = kubectl("get", "toji,events", "-oyaml") + kubectl(
        "logs", "--selector=app.kubernetes.io/name in (toji, toji-operator)", "--tail=-1"
    )
    for secret in [(folder / "token").read_text(), "PRIVATE KEY", "demo-secret"]:
        assert secret not in said

    shop.delete()
    until(lambda: is_refused(reader.database), "the revocation", seconds=45)
    with pytest.raises(RuntimeError, match="UNAUTHENTICATED"):
        node.query(address, folder, "arcade", count)
    assert instance.uids() == pods


def shown_by(address, name):
    connect = ["-connect", address, "-servername", name, "-alpn", "h2"]
    text = output(["sh", "-c", 'openssl s_client "$@" | openssl x509', "sh", *connect], "")
    return text.strip()


@pytest.mark.long
def test_certificates_rotate_and_given_ones_are_used_with_no_restart(instance, stack, tmp_path):
    def issued():
        return base64.b64decode(get("secret/game-pods")["data"]["api.crt"]).decode().strip()

    address, pods = stack.enter_context(forwarded("pod/game-1-a", 9010)), instance.uids()
    theirs = Authority(tmp_path / "theirs")
    api, peer = theirs.issue("db.test"), theirs.issue(f"game-peers.{instance.namespace}.svc")
    with instance.under_load():
        first = issued()
        instance.edit(security={"certificateSeconds": 60})
        short = until(lambda: issued() != first and issued(), "a short certificate")
        until(lambda: shown_by(address, "game") not in (first, short), "its renewal")

        given = {"certificateSeconds": None, "apiSecret": "api", "peerSecret": "peer"}
        instance.edit(security=given)
        assert "does not exist" in instance.wait("InvalidSecret")
        for name, folder in [("api", api), ("peer", peer)]:
            kubectl("create", "secret", "generic", name, f"--from-file={folder}")
        instance.wait()
        theirs_too = credential("partner", role="ReadOnly", certificateName="partner.test")
        assert shown_by(address, "db.test") == (api / "tls.crt").read_text().strip()
        assert shown_by(address, "game") == issued()
        partner = theirs.issue("partner.test")
        (partner / "ca.crt").write_text((instance.secret(stack) / "ca.crt").read_text())
        game.secure_client(address, partner).instance("default").reload()
        assert instance.uids() == pods

        # A pod that starts now must be let in by the others.
        kubectl("delete", "pod/game-1-c")
        instance.wait_for_replacement("game-1-c", pods["game-1-c"])
        theirs_too.delete()
        instance.edit(security=None)
        instance.wait()
    restarts = [pod["status"]["containerStatuses"][0] for pod in instance.objects().values()]
    assert {each["restartCount"] for each in restarts} == {0}, json.dumps(restarts)


@pytest.mark.long
def test_only_the_spec_turns_security_off(spare, stack, connect):
    spare.apply(security={"insecure": True})
    spare.wait()
    assert spare.condition("Secure")["status"] == "False"
    assert connect(spare.address(stack, "spare-1-a")).name_of(1) == "Player 1"
    spare.edit(security=None)
    spare.wait()
    with pytest.raises(exceptions.Unauthenticated):
        connect(spare.address(stack, "spare-1-a"))
