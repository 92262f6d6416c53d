"""A UDP relay on loopback that loses, repeats or delays datagrams."""

import random
import re
import select
import socket
import threading


class Relay:
    """`repeat` and `delay` are probabilities for the server's datagrams. A delayed one is resent some cycles later.

    Each of `drop_patterns` drops one datagram, in either direction, after the match has started.
    """

    def __init__(self, port, repeat=0.0, delay=0.0, drop_patterns=()):
        self.server, self.repeat_probability, self.delay_probability, self.drop_patterns = (
            ("127.0.0.1", port),
            repeat,
            delay,
            list(drop_patterns),
        )
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.port, self.fault_count, self.is_running = self.socket.getsockname()[1], 0, True
        self.thread = threading.Thread(target=self.forward_datagrams)

    def forward_datagrams(self):
        rng, client, delayed, is_playing = random.Random(0), None, [], False
        while self.is_running:
            if not select.select([self.socket], [], [], 0.05)[0]:
                continue
            datagram, sender = self.socket.recvfrom(8192)
            client = client if sender == self.server else sender
            is_playing |= b"(hear 5 " in datagram
            if is_playing and self.drop_patterns and re.match(self.drop_patterns[0], datagram):
                self.drop_patterns.pop(0)
                self.fault_count += 1
                continue
            copies = [datagram]
            if (
                sender == self.server
                and is_playing
                and b"think" not in datagram
                and rng.random() < self.delay_probability
            ):
                delayed.append(datagram)
                copies += [delayed.pop(0)] if len(delayed) > 3 else []
            elif sender == self.server and rng.random() < self.repeat_probability:
                copies *= 2
            self.fault_count += len(copies) - 1
            for copy in copies:
                self.socket.sendto(copy, client if sender == self.server else self.server)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *exception):
        self.is_running = False
        self.thread.join()
        self.socket.close()
