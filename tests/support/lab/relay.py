"""Usage: relay.py PORT COMMAND...    Runs the command, and prints the one mail that then comes."""

import socket
import subprocess
import sys

with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    subprocess.run(sys.argv[2:], check=True)
    stream, in_message = server.accept()[0].makefile("rwb", buffering=0), False
    stream.write(b"220 ready\r\n")
    for line in stream:
        print(line.decode().rstrip())
        in_message = line.lower() == b"data\r\n" or (in_message and line != b".\r\n")
        if line.lower() == b"quit\r\n":
            stream.write(b"221 bye\r\n")
        elif line.lower() == b"data\r\n":
            stream.write(b"354 go on\r\n")
        elif not in_message:
            stream.write(b"250 ok\r\n")
