"""Busy-polling uses little CPU time when the peer is slow."""

import socket
import time

import numpy as np

from matchfit.system.spinning import Backoff, Inbox


def test_polling_backs_off_after_timeouts_and_resumes_after_successes():
    backoff, did_poll = Backoff(), []
    for timed_out in np.repeat([True, False], 5000):
        did_poll.append(backoff.should_spin())
        if did_poll[-1]:
            backoff.record_result(timed_out)
    assert sum(did_poll[:5000]) < 20
    assert all(did_poll[6100:])


def test_inbox_blocks_until_its_timeout_and_detects_a_datagram():
    receiver, sender = socket.socketpair(type=socket.SOCK_DGRAM)
    with receiver, sender:
        inbox, start_time, start_cpu_time = Inbox(receiver), time.monotonic(), time.thread_time()
        assert not inbox.wait(0.3)
        assert time.monotonic() - start_time >= 0.3 and time.thread_time() - start_cpu_time < 0.1
        sender.send(b"x")
        assert inbox.wait(0) and inbox.wait(60)
