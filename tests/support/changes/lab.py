"""A cluster with users, whose spec the tests edit."""

import subprocess
import time
from pathlib import Path

import yaml

from tests.support import LOCAL_SPEC, Project

NODES = ("head", "compute-1", "compute-2")


def eventually(look, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5)
    return found


class Lab(Project):
    def key(self, name):
        path = self.folder / f"key-{name}"
        if not path.exists():
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
        return path

    def user(self, name, *keys, **more):
        public = [Path(f"{self.key(key)}.pub").read_text().strip() for key in keys or [name]]
        return {"name": name, "ssh_keys": public, **more}

    def everyone(self):
        admins = [self.user("ada", admin=True), self.user("dee", admin=True)]
        return [*admins, self.user("bob"), self.user("cy", "cy", "cy-laptop", uid=2001)]

    def edit(self, count=2, **changes):
        usual = {"users": self.everyone(), "software": {"monitoring": "prometheus"}}
        spec = yaml.safe_load(LOCAL_SPEC) | usual | {"pools": {"compute": {"count": count}}} | changes
        return self.write(yaml.safe_dump(spec))

    def apply(self, *options, status=0):
        done = self.run("apply", "--yes", *options, status=status)
        self.learn_nodes()
        return done

    def learn_nodes(self):
        """The printed SSH configuration, less the cluster's key."""
        lines = self.run("ssh-config").stdout.splitlines()
        kept = [line for line in lines if "IdentityFile" not in line]
        (self.folder / "ssh_config").write_text("\n".join(kept) + "\n")

    def ssh(self, user, line, node="head", key=None):
        options = ["-F", self.folder / "ssh_config", "-oBatchMode=yes", "-i", self.key(key or user)]
        return ["ssh", *options, "-l", user, f"lab-{node}", line]

    def as_user(self, user, line, node="head", key=None, status=0):
        done = subprocess.run(
            self.ssh(user, line, node, key), input="", capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def refuses(self, user, node="head", key=None):
        return "Permission denied" in self.as_user(user, "true", node, key, status=255)

    def session(self, user, node="head", key=None):
        """An open session, which ends with its standard input."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        session = subprocess.Popen(self.ssh(user, "cat", node, key), text=True, bufsize=1, **pipes)
        assert answers(session)
        return session

    def submit(self, user, options, script):
        return self.as_user(user, f"sbatch --parsable {options} --wrap '{script}'").strip()

    def hold(self, user, node):
        """A small job, so that the user may log in there."""
        job = self.submit(user, f"-w {node} --oversubscribe --mem=200M", "sleep 3000")
        eventually(lambda: "batch" in self.as_user(user, f"squeue -h -s -j {job}"))
        return job

    def job_state(self, job):
        return self.as_user("ada", f"squeue -h -t all -j {job} -o %T").strip()

    def await_job(self, job, state):
        eventually(lambda: self.job_state(job) == state)


def answers(session):
    print("hello", file=session.stdin)
    return session.stdout.readline() == "hello\n"
