"""A heap whose every page a test can predict, and each way there is to write one or send it.

Commands come as GET /COMMAND/NUMBER,NUMBER,... and most begin with a first page and a count.
"""

import ctypes
import http.server
import mmap
import os
import socket
import socketserver
import struct
import sys
import threading
import zlib

PAGE = 4096
PAGES = int(sys.argv[1]) * 256
NODE = sys.argv[2]
MADV_PAGEOUT, MREMAP_FIXED_MOVE, SO_ZEROCOPY, MSG_ZEROCOPY = 21, 3, 60, 0x4000000

libc = ctypes.CDLL(None, use_errno=True)
heap, code = (mmap.mmap(-1, pages * PAGE, flags=mmap.MAP_PRIVATE) for pages in (PAGES, 256))


def call(name, *args):
    function = getattr(libc, name)
    function.restype = ctypes.c_long
    result = function(*(ctypes.c_long(arg) for arg in args))
    if result == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def address(memory, page=0):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory)) + page * PAGE


def view(first, count):
    return memoryview(heap)[first * PAGE : (first + count) * PAGE]


def content(first, count, value):
    return b"".join(struct.pack("<II", page, value) * (PAGE // 8) for page in range(first, first + count))


def read(first, count):
    return zlib.crc32(view(first, count))


def store(first, count, value):
    for page in range(first, first + count):
        view(page, 1)[:] = content(page, 1, value)


def fork(first, count, value):
    before = read(first, count)
    if not (pid := os.fork()):
        saw = read(first, count)
        store(first, count, value + 1)
        os._exit(saw != before)
    assert os.waitpid(pid, 0)[1] == 0
    assert read(first, count) == before
    store(first, count, value)


def mremap(first, count, value):
    size, elsewhere = count * PAGE, mmap.mmap(-1, count * PAGE, flags=mmap.MAP_PRIVATE)
    before = read(first, count)
    call("mremap", address(heap, first), size, size, MREMAP_FIXED_MOVE, address(elsewhere))
    call("mmap", address(heap, first), size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANON | 0x10, -1, 0)  # Holds the place.
    assert zlib.crc32(elsewhere) == before
    elsewhere[:] = content(first, count, value)
    call("mremap", address(elsewhere), size, size, MREMAP_FIXED_MOVE, address(heap, first))


def mprotect(first, count, value):
    for protection in (0, mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE):
        call("mprotect", address(heap, first), count * PAGE, protection)
    store(first, count, value)


def advised(advice, keeps):
    def way(first, count, value):
        before = read(first, count)
        heap.madvise(advice, first * PAGE, count * PAGE)
        assert keeps is None or read(first, count) == (before if keeps else zlib.crc32(bytes(count * PAGE)))
        store(first, count, value)

    return way


def threads(first, count, value):
    data = content(first, count, value)

    # ctypes lets go of the interpreter's lock, and each has a quarter of every page.
    def work(quarter):
        for offset in range(quarter * PAGE // 4, len(data), PAGE):
            ctypes.memmove(address(heap, first) + offset, data[offset : offset + PAGE // 4], PAGE // 4)

    workers = [threading.Thread(target=work, args=(quarter,)) for quarter in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            step(worker)


def from_file(flags):
    def way(first, count, value):
        with open("/in", "wb") as file:
            file.write(content(first, count, value))
        with open(os.open("/in", os.O_RDONLY | flags), "rb", buffering=0) as file:
            assert file.readinto(view(first, count)) == count * PAGE

    return way


def direct(first, count, _port):
    with open(os.open("/out", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_DIRECT), "wb", buffering=0) as file:
        assert file.write(view(first, count)) == count * PAGE
    with open("/out", "rb") as file:
        return zlib.crc32(file.read())


def sent(how):
    """The other end answers with the checksum of what it got."""

    def way(first, count, port):
        with socket.create_connection((NODE, port)) as peer:
            how(peer, first, count)
            peer.shutdown(socket.SHUT_WR)
            return peer.recv(64).decode()

    return way


def zerocopy(peer, first, count):
    peer.setsockopt(socket.SOL_SOCKET, SO_ZEROCOPY, 1)
    peer.sendall(view(first, count), MSG_ZEROCOPY)


def vmsplice(peer, first, count):
    out, into = os.pipe()
    for page in range(first, first + count):
        vector = (ctypes.c_long * 2)(address(heap, page), PAGE)
        assert call("vmsplice", into, ctypes.addressof(vector), 1, 0) == PAGE
        left = PAGE
        while left:
            left -= os.splice(out, peer.fileno(), left)


def run(page, read_first):
    """Makes a page of code that was only data at the snapshot executable, and calls it."""
    assert not read_first or code[page * PAGE] == 0xB8
    call("mprotect", address(code, page), PAGE, mmap.PROT_READ | mmap.PROT_EXEC)
    return ctypes.CFUNCTYPE(ctypes.c_int)(address(code, page))()


COMMANDS = {
    **{way.__name__: way for way in (read, store, fork, mremap, mprotect, threads, direct, run)},
    "dontneed": advised(mmap.MADV_DONTNEED, keeps=False),
    "free": advised(mmap.MADV_FREE, keeps=None),
    "pageout": advised(MADV_PAGEOUT, keeps=True),
    "read-into": from_file(0),
    "read-into-direct": from_file(os.O_DIRECT),
    "send": sent(lambda peer, first, count: peer.sendall(view(first, count))),
    "zerocopy": sent(zerocopy),
    "vmsplice": sent(vmsplice),
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        _, name, numbers = self.path.split("/")
        try:
            answer = COMMANDS[name](*map(int, numbers.split(",")))
        except Exception as error:
            answer = f"{error!r} at line {error.__traceback__.tb_next.tb_lineno}"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(answer).encode())


store(0, PAGES, 0)
for page in range(256):
    code[page * PAGE : page * PAGE + 6] = struct.pack("<BIB", 0xB8, page, 0xC3)  # mov $page, %eax; ret
server = socketserver.TCPServer(("", 80), Handler)
print("serving", flush=True)
server.serve_forever()
