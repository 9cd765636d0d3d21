"""What jobs have cost, and why one waits for its budget."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcstack.node import sacct, slurm
from hpcstack.node.budgets import explain_wait, parse_budgets
from hpcstack.node.sacct import cpu_seconds, parse_tres
from hpcstack.node.services.accounting.accounts import list_wanted
from hpcstack.node.services.accounting.spending import Allocation, add_up, list_allocations

HOUR = 3600


def prices(*lists):
    node = {"cpus": 8, "memory_mib": 8000, "gpus": 0}
    return [
        {
            "since": since,
            "pools": {"a": node | {"hourly_usd": usd}, "gpu": node | {"hourly_usd": 40, "gpus": 4}},
        }
        for since, usd in lists
    ]


def job(user="ada", start=0, end=HOUR, nodes=("a-1",), **resources):
    return Allocation(user, "p", start, end, nodes, {"cpu": 8} | resources)


def costs(jobs, lists=((0, 4),), periods=(0,)):
    return [row["cost_usd"] for row in add_up(jobs, prices(*lists), periods)]


@pytest.mark.parametrize(
    ("asked", "usd"),
    [
        ({"cpu": 2, "mem": 100}, 1),
        ({"cpu": 1, "mem": 4000}, 2),
        ({"cpu": 1, "gres/gpu": 2, "nodes": ["gpu-1"]}, 20),
        ({"cpu": 16, "nodes": ["a-1", "gpu-1"]}, 44),
    ],
)
def test_a_job_pays_for_its_largest_share_of_its_nodes(asked, usd):
    assert costs([job(**asked)]) == pytest.approx([usd])


def test_jobs_on_the_same_cores_split_the_price_only_while_both_run():
    assert costs([job(), job("bob", start=HOUR // 2)]) == pytest.approx([3, 1])


def test_a_job_is_cut_at_a_new_price_and_at_a_new_period():
    assert costs([job(end=4 * HOUR)], [(0, 4), (3 * HOUR, 10)], [HOUR, 2 * HOUR]) == pytest.approx([4, 14])


def test_a_price_that_is_not_known_is_never_counted_as_nothing():
    assert costs([job(), job("bob", nodes=["gone-1"])], [(0, None)]) == [None, None]


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 50), st.integers(1, 8), st.integers(1, 8000))))
def test_a_nodes_jobs_never_pay_more_than_the_time_that_it_was_busy(shapes):
    jobs = [
        job(str(n), start, start + span, cpu=cpus, mem=mib)
        for n, (start, span, cpus, mib) in enumerate(shapes)
    ]
    busy = {second for each in jobs for second in range(each.start, each.end)}
    paid = sum(costs(jobs, [(0, HOUR)]))
    assert len(busy) / 8 - 1e-6 <= paid <= len(busy) + 1e-6
    assert sum(costs(jobs, [(0, HOUR)], [0, 7, 30])) == pytest.approx(paid)


def test_a_job_that_was_cancelled_while_its_nodes_were_being_made_costs_nothing(monkeypatch):
    usual = {"State": "CANCELLED by 1", "Account": "p", "Start": "5", "End": "9", "NodeList": "a-1"}
    rows = [
        usual | {"JobIDRaw": number, "User": number, "AllocTRES": "cpu=1"}
        for number in ("1", "2", "2.extern")
    ]
    monkeypatch.setattr(slurm, "queue_table", lambda *_: [])
    monkeypatch.setattr(
        sacct, "table", lambda _, *options, **__: rows[: 2 if "--allocations" in options else 3]
    )
    assert [each.user for each in list_allocations(0, 10)] == ["2"]


def test_a_budget_is_read_as_the_controller_counts_it_and_explained_in_dollars():
    line = "ClusterName=hpcstack Account={} UserName={} Partition= GrpTRES=cpu=N(2),billing=N(9) "
    line += "GrpTRESMins=cpu=N(0),billing={}(60000000),fs/disk=N(0) "
    line += "GrpTRESRunMins=cpu=N(9),billing=N(120000000)\n"
    printed = line.format("free", "", "N") + line.format("p", "", 300_000_000) + line.format("p", "ada(1)", 5)
    (budget,) = parse_budgets(printed)
    assert budget == {"project": "p", "monthly_usd": 5, "used_usd": 1, "promised_usd": 2}
    assert explain_wait(budget, 1.5, 2 * HOUR) == (
        "it may cost $3.00 ($1.50 an hour for 2 h), and p has $2.00 of $5.00 left this month, "
        "after $2.00 for its running jobs"
    )
    assert explain_wait(budget, 1.5, 2 * HOUR, lasting=True).endswith("than p has left of $5.00 this month")


def test_members_have_only_their_projects_and_the_clusters_own_user_has_all():
    project = {"users": ["ada"], "share": 1, "max_nodes": None, "monthly_usd": None}
    wanted = list_wanted({"projects": [["p", project]], "users": ["hpc", "ada", "bob"]})
    assert {name: each["users"] for name, each in wanted.items()} == {
        "default": ["hpc", "bob"],
        "p": ["ada", "hpc"],
    }


def test_accountings_units_are_read():
    assert parse_tres("cpu=00:00:01,mem=2G,gres/gpu:h100=2,node=1") == {
        "mem": 2048,
        "gres/gpu:h100": 2,
        "node": 1,
    }
    assert parse_tres("mem=1048576") == {"mem": 1}
    assert [cpu_seconds(text) for text in ("00:01.250", "1-00:00:01")] == [1.25, 86401]
