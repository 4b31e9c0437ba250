metadata: {name: python}
image: {image: "edera.test/python:latest"}
log_path: python.log
command:
  - python3
  - -c
  - |
    # Each request increments a counter in memory, and appends the request's path to a file.
    import os, socket

    heap = os.urandom(32 << 20)
    server = socket.create_server(("", 8080))
    for count in range(1, 1 << 60):
        client, _ = server.accept()
        note = client.recv(4096).split()[1].decode().strip("/")
        with open("/notes", "a+") as notes:
            notes.write(note + " ")
            notes.seek(0)
            answer = f"{socket.gethostname()} at {client.getsockname()[0]}: count {count}, /notes has: {notes.read()}"
        client.sendall(f"HTTP/1.0 200 OK\r\n\r\n{answer}\n".encode())
        client.close()
