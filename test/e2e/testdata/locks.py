"""Runs the expression that each request has in its path, and answers with its value or its errno."""

import errno
import fcntl
import os
import socket
import sqlite3
import struct
import threading

files: dict[str, int] = {}


def file(name: str) -> int:
    if name not in files:
        files[name] = os.open("/v/" + name, os.O_RDWR | os.O_CREAT)
    return files[name]


def lock(kind: str, wait: bool = False) -> str:
    """Locks the file that has the kind's name."""
    if kind == "flock":
        fcntl.flock(file(kind), fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    else:
        commands = {"posix": (fcntl.F_SETLK, fcntl.F_SETLKW), "ofd": (fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW)}
        fcntl.fcntl(file(kind), commands[kind][wait], struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
    return "locked"


def close(name: str) -> str:
    os.close(files.pop(name))
    return "closed"


def queue(kind: str) -> str:
    """Waits for a lock in the background, and then writes to its file."""
    threading.Thread(target=lambda: lock(kind, wait=True) and os.write(file(kind), b"waited")).start()
    return "queued"


def count(times: int) -> int:
    database = sqlite3.connect("/v/database", timeout=280, isolation_level=None)
    database.execute("create table if not exists counter as select 0 as n")
    for _ in range(times):
        database.execute("update counter set n = n + 1")
    return int(database.execute("select n from counter").fetchone()[0])


server = socket.create_server(("", 80))
print("serving", flush=True)
while True:
    client, _ = server.accept()
    try:
        answer = eval(bytes.fromhex(client.recv(4096).split()[1].decode().removeprefix("/eval/")).decode())
    except OSError as error:
        answer = errno.errorcode[error.errno or 0]
    client.sendall(f"HTTP/1.0 200 OK\r\n\r\n{answer}".encode())
    client.close()
