import json
import shlex
from urllib.parse import urlencode

import pytest

from tests.support.changes.lab import NODES, eventually

pytestmark = [pytest.mark.nodes, pytest.mark.slow]


def query(lab, expression):
    url = "http://127.0.0.1:9090/api/v1/query?" + urlencode({"query": expression})
    program = f"from urllib.request import urlopen; print(urlopen({url!r}).read().decode())"
    result = json.loads(lab.as_user("bob", shlex.join(["python3", "-c", program])))["data"]["result"]
    return {" ".join(series["metric"].values()): float(series["value"][1]) for series in result}


def listening(lab, node):
    lines = lab.as_user("ada", "ss -Hltn '( sport = 9090 or sport = 9100 )'", node).splitlines()
    return {line.split()[3] for line in lines}


def test_prometheus_has_every_nodes_metrics_and_slurms(lab):
    lab.submit("bob", "--hold", "true")
    lab.submit("bob", "--exclusive", "sleep 3000")
    eventually(lambda: query(lab, "sum by (state) (slurm_jobs)") == {"pending": 1, "running": 1})
    eventually(lambda: query(lab, "sum by (state) (slurm_nodes > 0)") == {"allocated": 1, "idle": 1})
    cpus = query(lab, "sum by (state) (slurm_cpus)")
    assert cpus["allocated"] == cpus["idle"] > 0
    eventually(lambda: query(lab, "sum by (instance) (node_memory_MemTotal_bytes > 0)").keys() == set(NODES))


def test_it_listens_only_inside_the_cluster_and_stops_when_turned_off(lab):
    address = {node: lab.as_user("bob", f"getent hosts {node}").split()[0] for node in NODES}
    assert listening(lab, "head") == {"127.0.0.1:9090", f"{address['head']}:9100"}
    assert listening(lab, "compute-1") == {f"{address['compute-1']}:9100"}
    lab.edit(software={}).apply()
    assert [listening(lab, node) for node in NODES] == [set()] * 3
    assert lab.as_user("bob", "ls /etc/systemd/system/*.wants | grep -e prometheus -e metrics; true") == ""
    lab.edit().apply()
    eventually(lambda: query(lab, "sum(slurm_up)") == {"": 1})
