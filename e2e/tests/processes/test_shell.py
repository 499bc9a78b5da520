"""`toji sql`, from scripts and at a terminal."""

import json
import os
import re
import select
import subprocess
import termios
import time

import pytest

from harness.process import Process

SCHEMA = """
CREATE TABLE People (Id INT64, Name STRING(MAX)) PRIMARY KEY(Id);
CREATE INDEX PeopleByName ON People(Name);
INSERT People (Id, Name) VALUES (1, '綴じ'), (20, '=1+1'), (-3, NULL);
"""
PEOPLE = "SELECT * FROM People ORDER BY Id"
NUMBERS = "UNNEST(GENERATE_ARRAY(1, 16000))"
ENDLESS = f"SELECT COUNT(*) FROM {NUMBERS} a, {NUMBERS} b, {NUMBERS} c WHERE a + b + c < 0;"


@pytest.fixture
def sql(toji, tmp_path):
    def run(*arguments, stdin=None):
        command = [toji, "sql", *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)

    command = [toji, "start", "--database=db", "--data-dir", tmp_path / "data"]
    with Process(command, tmp_path / "toji.log") as server:
        server.wait_for(lambda: "is ready" in server.log.read_text())
        assert run(stdin=SCHEMA).stdout == "OK\nOK\n3 rows changed\n"
        yield run


class Terminal:
    def __init__(self, toji, home):
        self.screen, own = os.openpty()
        termios.tcsetwinsize(own, (24, 80))
        env = {**os.environ, "HOME": str(home), "TERM": "xterm", "PAGER": "sed s/^/paged:/"}
        command = ["setsid", "--ctty", toji, "sql"]
        self.child = subprocess.Popen(command, stdin=own, stdout=own, stderr=own, env=env)
        os.close(own)
        self.unread = b""
        self.expect("db> ")

    def expect(self, text):
        """Gives what was shown up to this text."""
        deadline = time.monotonic() + 60
        while text.encode() not in self.unread:
            assert time.monotonic() < deadline, self.unread
            if select.select([self.screen], [], [], 1)[0]:
                self.unread += os.read(self.screen, 1 << 16)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def press(self, keys):
        os.write(self.screen, keys.encode())

    def enter(self, keys, prompt="db> "):
        """Gives the answer, which lies between the editor's leaving raw mode and its next start."""
        self.press(keys + "\r")
        self.expect("\x1b[?2004l")
        answer = self.expect("\x1b[?2004h")
        self.expect(prompt)
        return answer


@pytest.fixture
def terminal(sql, toji, tmp_path, stack):
    def open_terminal():
        terminal = Terminal(toji, tmp_path)
        stack.callback(os.close, terminal.screen)
        stack.callback(stack.enter_context(terminal.child).kill)
        return terminal

    return open_terminal


def test_each_format(sql):
    assert sql("-e", PEOPLE).stdout.splitlines() == [
        "┌────┬──────┐",
        "│ Id │ Name │",
        "╞════╪══════╡",
        "│ -3 │ NULL │",
        "│  1 │ 綴じ │",
        "│ 20 │ =1+1 │",
        "└────┴──────┘",
        "3 rows",
    ]
    assert sql("-e", PEOPLE, "--format=csv").stdout == "Id,Name\n-3,\n1,綴じ\n20,=1+1\n"
    safe = sql("-e", PEOPLE, "--format=spreadsheet").stdout
    assert safe == "\ufeffId,Name\n-3,\n1,綴じ\n20,'=1+1\n"
    rows = json.loads(sql("-e", PEOPLE, "--format=json").stdout)
    assert rows == [{"Id": -3, "Name": None}, {"Id": 1, "Name": "綴じ"}, {"Id": 20, "Name": "=1+1"}]
    assert "\x1b" not in sql("-e", r"SELECT '\x1b[2J' AS `\x1b`").stdout


def test_a_script_stops_at_its_first_error_and_names_its_line(sql, tmp_path):
    script = tmp_path / "script.sql"
    lines = [
        "DELETE People WHERE Id = 1;",
        "-- a comment",
        "SELEKT 1;",
        "DELETE People WHERE TRUE;",
    ]
    script.write_text("\r\n".join(lines), encoding="utf-8-sig")
    failed = sql("-f", script)
    assert (failed.returncode, failed.stdout) == (1, "1 row changed\n")
    assert "line 3: InvalidArgument" in failed.stderr

    unfinished = sql(stdin="BEGIN; DELETE People WHERE TRUE;")
    assert (unfinished.returncode, "rolled back" in unfinished.stderr) == (1, True)
    assert sql("--format=csv", "-e", "SELECT COUNT(*) AS N FROM People").stdout == "N\n2\n"
    assert sql("--format=xml").returncode == 2
    assert sql("--database=none", "-e", "SELECT 1").returncode == 1


def test_show_describe_and_explain(sql):
    assert "People" in sql("-e", "SHOW TABLES").stdout
    assert re.search(r"Name +│ STRING\(MAX\).*PeopleByName", sql("-e", r"\d people").stdout, re.S)
    assert sql("-e", "SHOW CREATE TABLE People").stdout == sql("-e", "SHOW SCHEMA").stdout != ""
    query = "SELECT COUNT(*) FROM People WHERE Name = '綴じ'"
    plan = sql("-e", f"EXPLAIN {query}").stdout
    assert "└─" in plan and "index PeopleByName" in plan and "rows=" not in plan
    assert "rows=1" in sql("-e", f"EXPLAIN ANALYZE {query}").stdout


def test_editing_completion_history_and_paging(terminal):
    shell = terminal()
    answer = shell.enter("sele\t Name\rFROM peopleb\t" + "\x7f" * len("ByName") + "\rWHERE Id = 1;")
    assert "綴じ" in answer and re.search(r"1 row \([\d.]+ m?s\)", answer)
    shell.press("\x04")
    assert shell.child.wait() == 0

    shell = terminal()
    assert "綴じ" in shell.enter("\x1b[A")
    assert "paged:" in shell.enter("SELECT * FROM UNNEST(GENERATE_ARRAY(1, 30));")
    shell.enter(r"\x")
    assert "│ Name   │ 綴じ" in shell.enter(PEOPLE + ";")


def test_a_transaction_outlasts_a_mistake_and_ctrl_c(terminal, sql):
    shell = terminal()
    shell.enter("BEGIN;", "db*> ")
    shell.enter("DELETE People WHERE TRUE;", "db*> ")
    assert "Table not found" in shell.enter("SELECT * FROM Nobody;", "db*> ")
    shell.press(ENDLESS + "\r")
    shell.expect("\x1b[?2004l")
    time.sleep(0.5)
    shell.press("\x03")
    shell.expect("interrupted")
    shell.expect("db*> ")
    assert "3 rows" in sql("-e", PEOPLE).stdout
    shell.enter("COMMIT;")
    assert "0 rows" in sql("-e", PEOPLE).stdout


def test_a_schema_change_shows_its_progress_until_it_is_cancelled(terminal, sql):
    sql("-e", f"INSERT People (Id) SELECT 100 + n FROM {NUMBERS} n")
    slow = "LENGTH(REPLACE(REPEAT('ab', 2000 + MOD(Id, 2)), 'a', 'c')) > 0"
    shell = terminal()
    shell.press(f"ALTER TABLE People ADD CONSTRAINT Slow CHECK ({slow});\r")
    shell.expect("Ctrl-C cancels")
    shell.press("\x03")
    shell.expect("Cancelled")
    assert "Slow" not in sql("-e", "SHOW SCHEMA").stdout
