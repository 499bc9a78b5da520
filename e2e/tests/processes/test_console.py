"""The console in Chromium: on an instance that grows under load, and behind a login."""

import hashlib
import json
import re
from bisect import bisect
from contextlib import ExitStack
from itertools import accumulate, product
from signal import SIGTERM

import pytest
from playwright.sync_api import expect

from harness.browser import chromium, console, point
from harness.certificates import Authority
from harness.control import Session
from harness.process import Process, answers, output, until
from harness.toji import ENDPOINTS, HOSTS, start_node, wait_until_ready

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def run_sql(page, sql, button="Run"):
    page.get_by_label("Statement").fill(sql)
    page.get_by_role("button", name=button).click()
    expect(page.get_by_role("button", name="Cancel")).to_be_hidden()
    return page.locator("[aria-live]")


def hover(page, across, down):
    page.mouse.move(*point(page, across, down))
    return page.get_by_role("tooltip").inner_text()


def heat(page, database):
    name = f"projects/default/instances/default/databases/{database}"
    path = f"/console/api/heat?metric=writes&minutes=15&database={name}"
    return page.request.get(path).json()


class TestUnderLoad:
    @pytest.fixture(scope="class")
    @classmethod
    def add_node(cls, toji, tmp_path_factory):
        folder = tmp_path_factory.mktemp("console")
        with ExitStack() as stack:

            def add_node(node):
                wait_until_ready(start_node(stack, toji, folder, [], node, f"{folder}/store"))

            add_node(1)
            for name, load in {
                "global": ["mail", "--index=global", "--users=1000", "--concurrency=16"],
                "interleaved": ["mail", "--index=interleaved", "--users=1000", "--concurrency=8"],
                "game": ["game", "--players=4", "--concurrency=2"],
            }.items():
                command = [toji, "workload", *load, f"--endpoint={','.join(ENDPOINTS)}"]
                client = stack.enter_context(Process([*command, "--seconds=600"], folder / name))
                client.wait_for(client.log.read_text)
            yield add_node

    @pytest.fixture
    def page(self, browser, add_node):
        with console(browser, f"http://{HOSTS[1]}:9020") as page:
            yield page

    def test_the_schema_is_a_tree_of_what_is_interleaved(self, page):
        page.goto("/#schema?database=game")
        names = page.locator(".tree > li > .entry strong")
        expect(names).to_have_text(["Users", "ItemsById"])
        inside = page.locator(".tree > li li strong")
        expect(inside).to_have_text(["Items", "ItemQuantity", "Spells"])

    def test_sql_gives_rows_a_plan_and_errors_and_changes_the_database(self, page, toji):
        page.goto("/#sql?database=mail-global")
        shown = run_sql(page, "SELECT Address FROM Users WHERE UserId = 7;")
        expect(shown.get_by_role("cell")).to_have_text(["user7@example.com"])
        expect(shown.locator(".tree")).to_contain_text("Users")
        expect(run_sql(page, "SELECT Nothing")).to_contain_text("Unrecognized name: Nothing")

        change = f"UPDATE Users SET Address = '{MARKUP}' WHERE UserId = 7"
        question = "SELECT Address AS `<b>x</b>` FROM Users WHERE UserId = 7"
        expect(run_sql(page, change, "Explain")).to_contain_text("Plan")
        expect(run_sql(page, question)).to_contain_text("user7@example.com")
        expect(run_sql(page, change)).to_contain_text("1 changed")
        expect(run_sql(page, question).locator("table")).to_have_text(f"<b>x</b>{MARKUP}")

        ddl = "CREATE INDEX ByAddress ON Users(Address)"
        expect(run_sql(page, ddl)).to_contain_text("It has begun")
        page.get_by_role("link", name="Operations").click()
        expect(page.get_by_role("row").filter(has_text=ddl)).to_contain_text("done")
        backup = ["backup", "create", "--database=mail-global", "nightly"]
        output([toji, *backup, f"--endpoint={ENDPOINTS[0]}"])
        expect(page.get_by_role("row").filter(has_text="Backup nightly")).to_contain_text("done")

    def test_the_heaviest_queries_transactions_and_conflicts_are_listed(self, page):
        page.goto("/#top?database=mail-interleaved")
        expect(page.get_by_role("row").filter(has_text="list-newest")).to_contain_text("SELECT")
        expect(page.get_by_role("row").filter(has_text="deliver")).to_contain_text("Mails.Subject")
        page.get_by_label("Database").select_option("game")
        conflicts = page.locator("section").filter(has_text="Lock conflicts")
        expect(conflicts).to_contain_text(re.compile(r"Items\w*\(.*Exclusive on"))

    def test_the_nodes_follow_a_resize(self, page, add_node):
        page.goto("/#nodes")
        expect(page.locator(".pod")).to_have_count(3)
        add_node(2)
        expect(page.locator(".pod")).to_have_count(6)
        expect(page.locator(".pod.leader")).to_have_count(2)
        second = page.locator("tbody tr").nth(1)
        expect(second).to_contain_text(re.compile(r"[1-9]\d% of the instance"))

    def test_the_heat_map_shows_both_patterns_and_the_advice_names_the_index(self, page):
        page.goto("/#keys?metric=writes")
        edges = page.locator(".finding").filter(has_text="hot edge")
        expect(edges).to_have_count(1)
        expect(edges).to_contain_text("The global index MailsByArrival has one hot edge")
        expect(edges).to_contain_text("INTERLEAVE IN Users")

        def span(database, name):
            """The share of a band's height that has the middle 80% of the newest writes."""
            picture = heat(page, database)
            (band,) = (band for band in picture["bands"] if band["name"] == name)
            sums = list(accumulate(picture["frames"][-1]["rates"][band["top"] :][: band["rows"]]))
            return (bisect(sums, 0.9 * sums[-1]) - bisect(sums, 0.1 * sums[-1])) / len(sums)

        until(lambda: span("mail-global", "MailsByArrival") < 0.4, "a narrow edge", every=2)
        until(lambda: span("mail-interleaved", "Users") > 0.6, "an even spread", every=2)

        def has_moved_keys():
            across = (share / 24 for share in range(1, 24))
            places = product(across, (share / 10 + 0.05 for share in range(10)))
            return any("on node 2, moved from node 1" in hover(page, *place) for place in places)

        until(has_moved_keys, "a move to be shown")

    def test_the_heat_map_names_keys_zooms_and_has_a_dark_form(self, page):
        page.goto("/#keys?metric=writes&database=mail-interleaved")
        expect(page.locator(".legend")).to_contain_text("rows written/s")

        def users_at_the_ends():
            return [int(re.search(r"\((\d+)", hover(page, 0.95, down))[1]) for down in (0.01, 0.99)]

        first, last = users_at_the_ends()
        assert first < 100 and last > 900
        page.mouse.move(*point(page, 0.5, 0.4))
        page.mouse.down()
        page.mouse.move(*point(page, 1, 0.6))
        page.mouse.up()
        first, last = users_at_the_ends()
        assert 100 < first < last < 900 and last - first < 500
        page.get_by_role("button", name="Zoom out").click()
        assert users_at_the_ends()[0] < 100

        for scheme, colour in [("dark", "rgb(17, 20, 26)"), ("light", "rgb(245, 246, 248)")]:
            page.emulate_media(color_scheme=scheme)
            expect(page.locator("body")).to_have_css("background-color", colour)


def test_a_token_shows_only_its_databases_and_the_map_outlasts_a_restart(browser, toji, tmp_path):
    own = Authority(tmp_path / "authority").issue("localhost", "127.0.0.1")
    grants = [
        {"name": name, "role": role, "databases": [database]}
        | {"tokenSha256": hashlib.sha256(name.encode()).hexdigest()}
        for name, role, database in [("root", "Admin", "*"), ("reader", "ReadOnly", "names")]
    ]
    (tmp_path / "access.json").write_text(json.dumps(grants))
    (tmp_path / "schema.sql").write_text("CREATE TABLE Tags (Name STRING(99)) PRIMARY KEY(Name)")
    start = [toji, "start", f"--data-dir={tmp_path}/data"]
    schema = ["--database=names", f"--schema={tmp_path}/schema.sql"]
    with Process([*start, *schema], tmp_path / "log", stop_signal=SIGTERM) as server:
        server.wait_for(lambda: "Toji is ready" in server.log.read_text())
        output([toji, "workload", "kv", "--rows=20", "--seconds=0", "--database=private"])
        session = Session("127.0.0.1", "names")
        session.upsert("Tags", {"Name": MARKUP})
        session.query(f"SELECT * FROM Tags WHERE Name = '{MARKUP}'")

    tls = [f"--tls-cert={own}/tls.crt", f"--tls-key={own}/tls.key", f"--client-ca={own}/ca.crt"]
    with (
        Process([*start, *tls, f"--access={tmp_path}/access.json"], tmp_path / "log") as server,
        console(browser, "https://localhost:9020") as page,
    ):
        server.wait_for(lambda: answers("http://127.0.0.1:9020/readyz"))
        private = "database=projects/default/instances/default/databases/private"
        for view in ["nodes?", *(f"{own}?{private}" for own in ("schema", "top", "heat"))]:
            for token, status in [("nobody", 401), ("reader", 403), ("root", 200)]:
                path = f"/console/api/{view}&minutes=5&metric=reads"
                answer = page.request.get(path, headers={"authorization": f"Bearer {token}"})
                assert answer.status == status, (view, token)

        page.goto("/#keys?metric=writes")
        page.get_by_label("Token").fill("nobody")
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("alert")).to_be_visible()
        page.get_by_label("Token").fill("reader")
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("option")).to_have_text(["All databases", "names"])
        expect(page.locator("canvas")).to_have_attribute("aria-description", "Tags")
        until(lambda: MARKUP in hover(page, 0.5, 0.5), "the key to be shown")
        page.get_by_role("link", name="Top queries").click()
        expect(page.locator("main")).to_contain_text(f"Name = '{MARKUP}'")
        assert page.locator("main img").count() == 0

        page.get_by_role("link", name="SQL").click()
        expect(run_sql(page, "DELETE FROM Tags WHERE TRUE")).to_contain_text("PERMISSION_DENIED")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
