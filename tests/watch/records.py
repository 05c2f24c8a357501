"""Makes up records of version 1, by docs/record.md. `records.py FOLDER RANKS` writes a large job
in which rank 1 is late and finally stuck, with full histories and eight ranks to a host."""

import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path

SECOND, MS = 10**9, 10**6
ALL_REDUCE, BROADCAST, SEND, RECV = 0, 3, 9, 10
DONE, ENTERED, QUEUED, RUNNING, UNKNOWN = range(5)
JOINING, OPEN, CLOSING, CLOSED = range(1, 5)
ON_GPU, TIMED = 1, 2
CALL = struct.Struct("<QIHBBHBBIqqq")


def call(number, begin, end=0, state=DONE, kind=ALL_REDUCE, count=1024, peer=0, name=0):
    return number, begin, end, state, kind, count, peer, name


@dataclass
class Comm:
    id: int
    rank: int
    size: int
    calls: list = field(default_factory=list)
    state: int = OPEN
    name: bytes = b""
    names: tuple = ()
    opened: int = SECOND

    def pack(self, job_rank, shift):
        times = self.opened + shift, (self.state != JOINING) * (2 * SECOND + shift), 0
        counts = len(self.calls), len(self.calls), len(self.names), 0, 0, 0, 0
        fields = self.id, self.rank, self.size, job_rank, self.state, *times, *counts
        parts = [struct.pack("<QiiiIqqqQIIIIiI48s200s", *fields, self.name, b"")]
        parts += [struct.pack("48s", name) for name in self.names]
        for number, begin, end, state, kind, count, peer, name in self.calls:
            start = begin + shift if state in (DONE, RUNNING) else 0
            times = begin + shift, start, end and end + shift
            detail = peer, name, state, ON_GPU | TIMED
            parts.append(CALL.pack(count, number, 0, kind, 7, *detail, *times))
        return b"".join(parts)


def record(rank, comms, now, size=2, host=None, name=b"", utc=10**18, exit_status=None):
    """Each host has a clock and a calendar of its own, which are days apart."""
    host = rank if host is None else host
    shift = host % 7 * 86400 * SECOND
    body = b"".join(comm.pack(rank, shift) for comm in comms)
    times = now + shift, utc + now - shift, SECOND // 2, 0
    identity = utc + rank, 1000 + host, 1, 1
    state = 100 + rank, exit_status or 0, exit_status is not None, 0
    texts = name or f"node{host}".encode(), name or b"python", b"NCCL 2.28.9"
    process = struct.pack(
        "<4Q4qIiiIiiII64s16s32s", *identity, *times, 7, size, 1, 60, *state, *texts
    )
    return struct.pack("<8s4I", b"TUTTIREC", 1, 232 + len(body), len(comms), 0) + process + body


def steps(count, is_late, first=0):
    """A step takes 100 ms, and a late rank comes to its all-reduce after 90 and not after 40."""
    starts = [3 * SECOND + first + step * 100 * MS for step in range(count)]
    return [
        call(1 + step, start + (90 if is_late else 40) * MS, start + 95 * MS)
        for step, start in enumerate(starts)
    ]


def write_large_job(folder, size):
    stuck = call(1023, 106 * SECOND, state=RUNNING)
    early, late, local = steps(1022, False), steps(1022, True), steps(1023, True, -60 * MS)
    for rank in range(size):
        world = Comm(1, rank, size, late if rank == 1 else [*early, stuck])
        comms = [world, Comm(2 + rank // 8, rank % 8, 8, local)]
        (folder / f"{rank}.tutti").write_bytes(record(rank, comms, 200 * SECOND, size, rank // 8))


if __name__ == "__main__":
    write_large_job(Path(sys.argv[1]), int(sys.argv[2]))
