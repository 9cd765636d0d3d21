"""What a researcher's job leaves on a node is dealt with, though they can no longer log in there."""

import pytest
import yaml

from tests.support.changes.lab import eventually
from tests.support.lab.site import USD_PER_NODE_HOUR

pytestmark = [pytest.mark.nodes, pytest.mark.slow]


def test_scratch_outputs_of_a_cancelled_job_come_back(site, tmp_path):
    site.edit(pools={"compute": {"count": 2, "price": USD_PER_NODE_HOUR, "scratch": ["memory"]}}).apply()
    job = {"version": 1, "name": "kept", "ranks_per_node": 1, "scratch": {"outputs": ["result"]}}
    job["command"] = 'echo 42 > "$HPCSTACK_SCRATCH/result"; echo written; sleep 300'
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    site.env["HPCSTACK_SSH_KEY"] = str(site.key("bob"))
    try:
        started = site.json("run", tmp_path / "job.yaml", "--detach", "--user", "bob")
        eventually(lambda: "written" in site.run("logs", started["id"], "--user", "bob").stdout)
        site.run("cancel", started["id"], "--user", "bob")
        site.run("logs", started["id"], "--follow", "--user", "bob", status=None)
    finally:
        del site.env["HPCSTACK_SSH_KEY"]
    assert site.as_user("bob", f"cat {started['workdir']}/result") == "42\n"


def test_an_errand_has_only_its_users_rights(site):
    site.shell("touch /var/tmp/hpcs", "compute-1")
    site.as_user("bob", "srun -w compute-1 touch /var/tmp/bobs")
    errand = "sudo -n -u hpc hpcstack-errand compute-1"
    site.as_user("bob", f"{errand} remove /var/tmp/bobs")
    assert "not permitted" in site.as_user("bob", f"{errand} remove /var/tmp/hpcs", status=1)
    assert "Usage" in site.as_user("bob", f"{errand} sh /var/tmp/hpcs", status=1)
    assert site.shell("ls /var/tmp/*s | grep -x '.*\\(bob\\|hpc\\)s'", "compute-1") == "/var/tmp/hpcs\n"
