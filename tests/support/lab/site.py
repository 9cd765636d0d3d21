"""A lab's cluster: researchers, projects with prices, a second partition, hooks and mail."""

import os
import shlex
from pathlib import Path

from tests.support.changes.lab import Lab, eventually

USD_PER_NODE_HOUR = 36
MAIL_PORT = 2525
PROJECTS = {
    "climate": {"users": ["ada.lee"], "share": 2},
    "genome": {"users": ["bob"]},
    "frugal": {"users": ["cy"], "budget": {"monthly": 1}},
}
SLURM = {
    "settings": {"killwait": 7, "SchedulerParameters": "bf_interval=2"},
    "prolog": "prolog.sh",
    "epilog": "epilog.sh",
    "mail": {"relay": f"127.0.0.1:{MAIL_PORT}", "from": "hpc@example.org"},
}


class Site(Lab):
    def edit(self, **changes):
        for hook in ("prolog", "epilog"):  # as saved on Windows
            line = f'echo "{hook} $SLURM_JOB_ID $(id -un)" >> /var/tmp/hooks\r\n'
            (self.folder / f"{hook}.sh").write_bytes(line.encode("utf-8-sig"))
        (self.folder / "setup.sh").write_text('#!/bin/sh\necho "$HPCSTACK_POOL" >> /var/tmp/set-up\n')
        usual = {
            "users": [self.user("ada", admin=True), *map(self.user, ("ada.lee", "bob", "cy"))],
            "pools": {"compute": {"count": 2, "price": USD_PER_NODE_HOUR, "max_time": "48h"}},
            "partitions": {"debug": {"pools": ["compute"], "max_time": "30m"}},
            "os": os.environ.get("HPCSTACK_TEST_OS", "debian-13"),
            "projects": PROJECTS,
            "slurm": SLURM,
            "software": {"scripts": ["setup.sh"]},
        }
        return super().edit(**usual | changes)

    def put(self, user, name, text):
        self.as_user(user, f"printf %s {shlex.quote(text)} > {name}")

    def pip_install(self, user, *packages):
        """Into the user's own ~/tools, as a researcher would."""
        self.put(user, "constraints.txt", Path(__file__).with_name("constraints.txt").read_text())
        self.as_user(
            user, f"python3 -m venv tools && tools/bin/pip install -c constraints.txt {' '.join(packages)}"
        )

    def accounted(self, job, columns="State"):
        """Once the database has its end."""
        eventually(lambda: self.shell(f"sacct -anX -j {job} -o End").strip()[:1].isdigit())
        return self.shell(f"sacct -anXP -j {job} -o {columns}").strip()

    def await_empty_queue(self, seconds=180):
        eventually(lambda: not self.shell("squeue -h"), seconds)
