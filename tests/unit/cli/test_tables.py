"""Tables in a terminal of 80 columns."""

from datetime import UTC, datetime

from rich.console import Console

from hpcstack.cli import runs
from hpcstack.cli.tables import plain_table
from hpcstack.runs.run import Run


def test_an_id_stays_whole_when_a_table_is_too_wide(capsys):
    table = plain_table("Backup", "Cluster", "Id", "Made", "Pruned")
    ids = ("shared-20261231-204451-0b68", "vol-0123456789abcdef0")
    table.add_row(ids[0], "a-cluster-with-a-long-name", ids[1], "2026-12-31 20:44", "2027-01-30 20:44")
    Console(width=80).print(table)
    assert set(ids) <= set(capsys.readouterr().out.split())


def test_the_list_of_runs_drops_columns_rather_than_wrap_a_number(monkeypatch, capsys):
    fields = {"app": "heat-restart", "instance_type": "c5n.18xlarge", "nodes": 2, "ranks": 72, "size": 1.5e9}
    more = {"user": "ada.lovelace", "memory_bytes": 10**9, "waiting_share": 0.2, "cost_usd": 1.25}
    run = Run(id="0" * 12, seconds=199.01, started_at=datetime.now(UTC).isoformat(), **fields, **more)
    monkeypatch.setattr(runs.api, "fetch_runs", lambda *_, **__: None)
    monkeypatch.setattr(runs, "all_runs", lambda _: [run])
    monkeypatch.setattr(runs, "console", lambda: Console(width=80))
    runs.list_()
    _, row, note = capsys.readouterr().out.splitlines()
    assert len(row) <= 80
    assert {"heat-restart", "199.01", "$1.2500"} <= set(row.split())
    assert note.startswith("No room for: User, Waiting")
