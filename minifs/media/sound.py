"""Carry the sound of one video into another: packet for packet where players allow it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from fractions import Fraction
from typing import Any

import av

Opener = Callable[[], AbstractContextManager[Any]]  # opens the old video afresh

# The sound that players expect in each container. Any other is encoded again, as the first of these.
SOUNDS = {
    "mp4": ["aac", "mp3"],
    "mov": ["aac", "alac", "pcm_s16le", "pcm_s16be", "pcm_s24le"],
    "matroska": ["aac", "mp3", "mp2", "opus", "vorbis", "flac", "ac3", "eac3", "pcm_s16le"],
    "webm": ["opus", "vorbis"],
}


def add_sounds(output: Any, open_source: Opener, origin: Fraction) -> list[Iterator[av.Packet]]:
    """Add a stream for each sound track now, and return the packets of each, timed from `origin`."""
    playable, tracks = SOUNDS[output.format.name], []
    with open_source() as container:
        for old in container.streams.audio:
            codec = old.codec_context
            if codec is None or not codec.rate:
                continue  # FFmpeg cannot decode it: an iPhone's spatial track, beside its stereo one
            copy = codec.codec.canonical_name in playable
            if copy:
                new = output.add_stream_from_template(old)
            else:
                encoder = av.Codec("libopus" if playable[0] == "opus" else "aac", "w")
                rate = codec.rate if codec.rate in (encoder.audio_rates or ()) else 48000
                layout = {1: "mono", 6: "5.1"}.get(codec.channels, "stereo")
                new = output.add_stream(encoder.name, rate, layout=layout, time_base=Fraction(1, rate))
                new.codec_context.bit_rate = min(96_000, 4 * rate) * new.codec_context.channels
            tracks.append(_packets(open_source, old.index, origin, new, copy))
    return tracks


def _packets(open_source: Opener, index: int, origin: Fraction, new: Any, copy: bool) -> Iterator[av.Packet]:
    with open_source() as container:
        last, due = None, -(2**62)
        for packet in container.demux(container.streams[index]):
            if packet.pts is None or (last is not None and packet.pts <= last):
                continue  # the empty packet at the end, or one that no container would take
            last = packet.pts
            packet.pts = packet.dts = packet.pts - round(origin / packet.time_base)
            if copy:
                packet.stream = new
                yield packet
            else:
                with suppress(av.InvalidDataError):  # a damaged packet is a moment of silence
                    for sound in packet.decode():
                        # Containers round their times. Keep the samples end to end, unless there is a gap.
                        start = round(packet.pts * packet.time_base * sound.rate)
                        sound.pts = start if start > due + 0.02 * sound.rate else due
                        sound.time_base, due = Fraction(1, sound.rate), sound.pts + sound.samples
                        yield from new.encode(sound)
        if not copy:
            yield from new.encode(None)
