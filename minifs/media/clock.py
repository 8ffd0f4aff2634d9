"""When a video's packets play: one clock through joined recordings, and the frame rate and end it really has."""

import os
from bisect import bisect_left, bisect_right
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

MPEG_RATE = 90_000  # ticks a second, in every stream of an MPEG or TS file
JUMP = 2 * MPEG_RATE  # the standard asks for a timestamp every 0.7 s, so a longer gap starts a new recording
OVERHANG = MPEG_RATE // 10  # encoders pad the sound at both ends by less than this


class Stamp(NamedTuple):
    """A packet's place in the file, in bytes, and its times, in its stream's ticks."""

    position: int
    decoded: int
    start: int
    end: int

    def then(self, packet: av.Packet) -> "Stamp":
        """The stamp of the stream's next packet. What that does not state follows from this one."""
        start = next(ticks for ticks in (packet.pts, packet.dts, self.end) if ticks is not None)
        decoded = start if packet.dts is None else min(packet.dts, start)
        return Stamp(max(packet.pos or 0, self.position), decoded, start, start + (packet.duration or 0))

    def follows(self, last: "Stamp") -> bool:
        return last.decoded <= self.start <= last.end + JUMP


def mpeg_shifts(stamps: dict[int, list[Stamp]], video: int, sounds: list[int]) -> dict[int, list[int]]:
    """For each stream, the ticks to add to each packet so that the file plays from zero without a break.

    The clock of an MPEG or TS recording starts anywhere, and a file may hold several recordings end to end.
    All streams of one recording are shifted alike, so its sound stays in step with its pictures.
    """
    frames = stamps[video]
    joins = [n for n in range(1, len(frames)) if not frames[n].follows(frames[n - 1])]
    ends, starts = [frames[n - 1].position for n in joins], [frames[n].position for n in joins]
    parts = {video: [bisect_right(joins, n) for n in range(len(frames))]}
    for index in stamps.keys() - {video}:
        part, parts[index] = 0, []
        for last, stamp in zip(stamps[index][:1] + stamps[index], stamps[index], strict=False):
            # Between two recordings' pictures, a packet belongs to the later one once its own clock has jumped.
            jumped = stamp is last or not stamp.follows(last)
            part = max(part, bisect_left(ends if jumped else starts, stamp.position))
            parts[index].append(part)

    def extents(indices: list[int]) -> list[tuple[int, int]]:
        first, last = np.full(len(joins) + 1, 2**62), np.full(len(joins) + 1, -(2**62))
        for index in filter(stamps.get, indices):
            times = np.array([(stamp.start, stamp.end) for stamp in stamps[index]])
            np.minimum.at(first, parts[index], times[:, 0])
            np.maximum.at(last, parts[index], times[:, 1])
            if index == video:  # the last frames of a recording may state no time
                last = np.maximum(last, first + np.bincount(parts[index], np.diff(times)[:, 0]).astype(int))
        return list(zip(first.tolist(), last.tolist(), strict=True))

    seen, whole = extents([video]), extents([video, *sounds])
    shifts = [-whole[0][0]]
    for n in range(len(joins)):  # pictures follow without a gap, unless that would cut off sound
        tight, loose = seen[n][1] - seen[n + 1][0], whole[n][1] - whole[n + 1][0]
        shifts.append(shifts[-1] + (loose if loose > tight + OVERHANG else tight))
    return {index: [shifts[part] for part in numbers] for index, numbers in parts.items()}


def frame_rate(seconds: np.ndarray, stated: Fraction) -> Fraction:
    """The stated rate, if frames at these times keep to it. Otherwise their usual rate, leaving pauses out.

    A browser's recorder states no rate, and FFmpeg then takes the clock's 1,000 ticks a second for one.
    """
    gaps = np.diff(np.unique(seconds))
    if not len(gaps):
        return stated if stated < 1000 else Fraction(25)
    usual = gaps[gaps < 1.75 * np.median(gaps)]
    if np.abs(usual - float(1 / stated)).max() < 0.0015:  # Matroska rounds times to a millisecond
        return stated
    rate = 1 / usual.mean()
    return Fraction(round(rate)) if rate >= 1 else Fraction(1, round(1 / rate))


def is_whole_matroska(path: Path) -> bool:
    """Whether a file ends where its last element does. Browsers take the stated duration from the wall clock."""
    with path.open("rb") as file:
        while head := file.read(12):  # an ID, then a size. The leading zeros of each tell its length (RFC 8794)
            start = 9 - head[0].bit_length()
            length = 9 - head[start].bit_length() if start < len(head) else 9
            ones = 2 ** (7 * length) - 1
            size = int.from_bytes(head[start : start + length]) & ones
            file.seek(start + length - len(head) + (0 if size == ones else size), os.SEEK_CUR)  # unknown: go inside
        return file.tell() == path.stat().st_size
