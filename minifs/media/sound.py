"""Carry the sound and the subtitles of one video into another: packet for packet where players allow it."""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
from av.filter import Graph

Packets = Callable[[int], Iterator[av.Packet]]  # reads the old video's stream with this index afresh

# The codecs that players expect in each container. Any other is encoded again, as the first of these.
SOUNDS = {
    "mp4": ["aac", "mp3"],
    "mov": ["aac", "alac", "pcm_s16le", "pcm_s16be", "pcm_s24le"],
    "matroska": ["aac", "mp3", "mp2", "opus", "vorbis", "flac", "ac3", "eac3", "pcm_s16le"],
    "webm": ["opus", "vorbis"],
}
SUBTITLES = {
    "mp4": ["mov_text"],
    "mov": ["mov_text"],
    "matroska": ["subrip", "ass", "webvtt", "dvd_subtitle", "dvb_subtitle"],
    "webm": ["webvtt"],
}
COORDINATES = re.compile(rb"\b(gps|lat|latitude)\W{1,4}\d+\.\d", re.IGNORECASE)  # drones log them as subtitles


def add_tracks(
    output: Any, source: Any, packets: Packets, joined: bool, left_out: Callable[[str], None]
) -> list[Iterator[av.Packet]]:
    """Add a stream for each sound and subtitle track of the container `source` now, and return the packets of each.

    The sound of `joined` recordings is encoded again, since its format may change and its parts may overlap.
    """
    tracks = []
    for old in (*source.streams.audio, *source.streams.subtitles):
        sound, codec = old.type == "audio", old.codec_context
        playable = (SOUNDS if sound else SUBTITLES)[output.format.name]
        if codec is None or (sound and not codec.rate):  # such as an iPhone's spatial track, beside its stereo one
            left_out(f"track {old.index}, which cannot be decoded")
            continue
        if not sound and any(COORDINATES.search(bytes(packet)) for packet in packets(old.index)):
            left_out(f"the subtitles of track {old.index}, which give the camera's location")
            continue
        if codec.codec.canonical_name in playable and not (sound and joined):
            new = output.add_stream_from_template(old)
            tracks.append(_copied(packets(old.index), new))
            if sound and (first := next(_copied(packets(old.index), new), None)):
                primed = max(round(-(first.pts or 0) * first.time_base * codec.rate), 0)
                new.codec_context.initial_padding = primed or codec.initial_padding  # which counts all that was trimmed
        elif sound:
            encoder = av.Codec("libopus" if playable[0] == "opus" else "aac", "w")
            rate = codec.rate if codec.rate in (encoder.audio_rates or ()) else 48000
            layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(codec.channels, "stereo")
            new = output.add_stream(encoder.name, rate, layout=layout, time_base=Fraction(1, rate))
            new.codec_context.bit_rate = min(96_000, 4 * rate) * new.codec_context.channels
            tracks.append(_encoded_sound(packets(old.index), new))
        elif codec.codec.text_sub:
            new = output.add_stream(playable[0], time_base=Fraction(1, 1000))
            codec.open()
            new.codec_context.subtitle_header = codec.subtitle_header
            tracks.append(_encoded_text(packets(old.index), new))
        else:
            left_out(f"the subtitles of track {old.index}, which are stored as pictures")
            continue
        new.disposition = old.disposition
        if old.language:
            new.metadata["language"] = old.language
    return tracks


def _copied(packets: Iterator[av.Packet], new: Any) -> Iterator[av.Packet]:
    last = None
    for packet in packets:
        if packet.pts is None:
            continue
        # A lossless trim only hides what it cuts off. Of that, keep the two packets that prime a sound's decoder.
        primes = new.type == "audio" and -3 * (packet.duration or 0) < packet.pts < 0
        if primes or not (packet.is_discard or packet.pts + (packet.duration or 0) < 0):
            packet.pts = packet.dts = last = packet.pts if last is None else max(packet.pts, last + 1)
            packet.stream = new
            yield packet


def _encoded_sound(packets: Iterator[av.Packet], new: Any) -> Iterator[av.Packet]:
    """Containers round their times, so samples are laid end to end. Only gaps and overlaps of 20 ms are mended."""

    def decoded() -> Iterator[Any]:
        for packet in packets:
            with suppress(av.InvalidDataError):  # a damaged packet is a moment of silence
                yield from packet.decode()

    codec, due = new.codec_context, None  # the next sample's number
    for _, run in itertools.groupby(decoded(), lambda sound: (sound.format.name, sound.layout.name, sound.rate)):
        first, graph = next(run), Graph()
        due = max(round((first.time or 0) * codec.rate), 0) if due is None else due
        form = {"sample_rate": first.rate, "format": first.format.name, "layout": first.layout.name}
        graph.link_nodes(
            graph.add_abuffer(**form, time_base=first.time_base or Fraction(1, first.rate)),
            graph.add("asetpts", f"PTS-{due / codec.rate}/TB"),
            graph.add("aresample", f"{codec.rate}:async=1:min_hard_comp=0.02:first_pts=0"),
            graph.add("aformat", f"sample_fmts={codec.format.name}:channel_layouts={codec.layout.name}"),
            graph.add("abuffersink"),
        ).configure()
        for sound in filtered(graph, itertools.chain([first], run)):
            sound.pts, sound.time_base, due = due, Fraction(1, codec.rate), due + sound.samples
            yield from new.encode(sound)
    yield from new.encode(None)


def _encoded_text(packets: Iterator[Any], new: Any) -> Iterator[av.Packet]:
    for packet in packets:
        with suppress(av.InvalidDataError):
            if (
                packet.size
                and packet.pts + packet.duration > 0
                and (cue := packet.stream.codec_context.decode2(packet))
            ):
                text = new.codec_context.encode_subtitle(cue)
                text.stream, text.time_base = new, packet.time_base
                text.pts, text.dts, text.duration = packet.pts, packet.pts, packet.duration
                yield text


def filtered(graph: Any, frames: Iterator[Any]) -> Iterator[Any]:
    """What one of FFmpeg's filter graphs makes of these frames."""
    for frame in itertools.chain(frames, [None]):
        graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.pull()
