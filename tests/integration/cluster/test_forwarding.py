"""`ssh -L`"""

import socket

import pytest

from tests.integration.jobs.test_run import attached, read_until

pytestmark = pytest.mark.nodes


def test_a_port_leads_to_a_compute_node_and_one_that_is_taken_is_refused(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        forward = f"127.0.0.1:{port}:localhost:22"
        refused = cluster.run("ssh", "-N", "-L", forward, status=125)
        assert f"Cannot listen on port {port}" in refused.stderr
    with attached(cluster, "ssh", "compute-1", "-L", forward, "--", "echo open; sleep 10") as ssh:
        read_until(ssh.stdout, "open")
        with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
            assert connection.recv(4) == b"SSH-"
        ssh.terminate()
        assert ssh.wait(10) == 143
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
