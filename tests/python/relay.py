"""A network in front of a server on the loopback interface, which a test can cut and mend."""

import contextlib
import select
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    """While `is_cut`, it closes each connection on which anything is sent."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.is_cut, self.drops = port, False, threading.Semaphore(0)
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with (
            contextlib.suppress(ConnectionError),
            socket.create_connection(("127.0.0.1", relay.port)) as server,
        ):
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return None
                if relay.is_cut:
                    return relay.drops.release()
                (server if source is client else client).sendall(data)
