import av
import numpy as np
import pytest
import torch
from PIL import Image
from toy_scenes import landmarks_of, scene, toy_experts

from minifs import UserError
from minifs.geometry import Faces, pixel_centres, soft_hull, to_uint8
from minifs.media.images import read_image, write_image
from minifs.media.marks import is_marked
from minifs.media.video import Video, write_video
from minifs.swap import NoSwap, swap_faces, swap_file, swap_frames


class Stripes:
    """Paints every face with stripes, and claims the whole crop."""

    size = 56

    def __init__(self):
        self.sources = []

    def encode(self, source):
        self.sources.append(source)
        return torch.tensor(40.0)

    def __call__(self, target, code):
        stripes = 0.5 + 0.1 * (code * pixel_centres(self.size, self.size)[..., 0]).sin()
        return stripes.expand_as(target.images), torch.ones_like(target.images[:, :1])


@pytest.fixture
def experts(monkeypatch):
    return toy_experts(monkeypatch)


def altered(after, before, x, y=60):
    return np.abs(after.astype(int) - before)[y - 10 : y + 10, x - 10 : x + 10].mean() > 10


def test_crops_and_frames_get_the_same_swap(experts):
    frame, landmarks, code = scene(ann=(60, 60)), landmarks_of("ann", (60, 60)), torch.tensor(40.0)
    target = Faces.cut([frame], landmarks[None], 56)
    images, masks = swap_faces(Stripes(), target, code, experts)
    assert masks.max() > 0.99 and (masks <= soft_hull(target.landmarks, 56, 0.13) + 1e-3).all()
    (whole,) = swap_frames(Stripes(), [(frame, {0: landmarks})], [code], experts)
    assert altered(whole, frame, 60) and (frame == scene(ann=(60, 60))).all()
    np.testing.assert_allclose(whole[32:88, 32:88], to_uint8(images[0]).astype(int), atol=1)
    assert torch.equal(swap_faces(NoSwap(56), target)[0], target.images)


def test_a_picture_changes_only_in_the_chosen_face_and_the_caption(tmp_path, experts):
    before, swapper = scene(ann=(170, 60), bob=(60, 60)), Stripes()
    write_image(tmp_path / "a.png", before, synthetic=False)
    write_image(tmp_path / "source.png", scene(bob=(60, 60)))
    options = {"experts": experts, "tracks": [0], "source": tmp_path / "source.png"}
    swap_file(tmp_path / "a.png", swapper, tmp_path / "plain.png", label=False, **options)
    assert [source.images.shape for source in swapper.sources] == [(1, 3, 56, 56)]
    after = read_image(tmp_path / "plain.png")
    assert altered(after, before, 170) and (after[:, :142] == before[:, :142]).all()
    swap_file(tmp_path / "a.png", swapper, tmp_path / "labelled.png", **options)
    changed = (read_image(tmp_path / "labelled.png") != after).any(-1)
    assert changed[-1, 0] and not changed[:100].any()
    assert is_marked(tmp_path / "plain.png") and is_marked(tmp_path / "labelled.png")

    swap_file(tmp_path / "a.png", NoSwap(), tmp_path / "none.png", label=False, tracks=[0], experts=experts)
    assert (read_image(tmp_path / "none.png") == before).all()


@pytest.mark.parametrize(("tracks", "expected"), [([1], [False, True]), ("all", [True, True])])
def test_other_faces_can_be_chosen(tmp_path, experts, tracks, expected):
    before = scene(ann=(170, 60), bob=(60, 60))
    write_image(tmp_path / "a.png", before)
    swap_file(tmp_path / "a.png", Stripes(), tmp_path / "b.png", experts=experts, tracks=tracks)
    assert [altered(read_image(tmp_path / "b.png"), before, x) for x in (170, 60)] == expected


def test_camera_data_is_not_copied(tmp_path, experts):
    exif = Image.Exif()
    exif[272] = "Secret Phone"
    exif.get_ifd(0x8825)[2] = (48.0, 51.0, 30.0)
    Image.fromarray(scene(ann=(60, 60))).save(tmp_path / "a.jpg", exif=exif, quality=95, subsampling=0)
    swap_file(tmp_path / "a.jpg", Stripes(), tmp_path / "b.jpg", experts=experts)
    with Image.open(tmp_path / "b.jpg") as picture:
        assert not picture.getexif()


def test_a_video_keeps_its_frames_and_the_swap_its_person(tmp_path, experts):
    both = [scene(ann=(60 + n, 60), bob=(180, 60)) for n in range(20)]
    frames = [scene()] * 2 + both + [scene(160, bob=(79, 60))] * 3 + both[:4]
    write_video(tmp_path / "a.mp4", frames, 30000 / 1001, synthetic=False)
    report = swap_file(tmp_path / "a.mp4", Stripes(), tmp_path / "b.mp4", experts=experts, tracks=[0])
    assert (report.frames, report.swapped, report.no_face, report.other_face) == (29, 24, 2, 3)
    assert "24 of 29" in str(report) and is_marked(tmp_path / "b.mp4")
    pairs = list(zip(Video(tmp_path / "b.mp4"), Video(tmp_path / "a.mp4"), strict=True))
    assert all(new.time == old.time and not altered(new.image, old.image, 180) for new, old in pairs)
    expected = [False] * 2 + [True] * 20 + [False] * 3 + [True] * 4
    assert [altered(new.image, old.image, 70) for new, old in pairs] == expected


def test_a_video_keeps_its_sound(tmp_path, experts):
    with av.open(str(tmp_path / "a.mov"), "w") as output:
        pictures, sound = (output.add_stream("libx264", 25, width=240, height=120), output.add_stream("aac", 8000))
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 8000), np.float32), "fltp", "stereo")
        silence.rate = 8000
        output.mux(pictures.encode(av.VideoFrame.from_ndarray(scene(ann=(60, 60)))) + pictures.encode(None))
        output.mux(sound.encode(silence) + sound.encode(None))
    swap_file(tmp_path / "a.mov", Stripes(), tmp_path / "b.mp4", experts=experts)
    with av.open(str(tmp_path / "b.mp4")) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) >= 8000


def test_a_folder_keeps_its_names_and_names_its_bad_files(tmp_path, experts, capsys):
    folder, out, face = tmp_path / "in", tmp_path / "out", Image.fromarray(scene(ann=(60, 60)))
    (folder / "é").mkdir(parents=True)
    for name in ("A.PNG", "a.bmp", "b.bmp", "b.gif", "é/脸 1.JPG", "cut.jpg"):
        face.save(folder / name, quality=95, subsampling=0)
    face.save(folder / "moving.gif", save_all=True, append_images=[Image.fromarray(scene(ann=(62, 60)))])
    write_image(folder / "blank.png", scene())
    write_video(folder / "empty" / "blank.mp4", [scene()] * 2)
    (folder / "cut.jpg").write_bytes((folder / "cut.jpg").read_bytes()[:900])
    (folder / "._a.jpg").write_text("clutter")

    report = swap_file(folder, Stripes(), out, experts=experts)
    written = {file.relative_to(out).as_posix() for file in out.rglob("*")}
    assert written == {"A.PNG", "a.bmp.png", "b.png", "b.gif.png", "moving.mp4", "é", "é/脸 1.JPG"}
    assert all(is_marked(out / name) for name in written - {"é"})
    assert (report.files, report.frames, len(report.skipped)) == (6, 7, 3)
    printed = capsys.readouterr()
    assert not printed.out and all(name in printed.err for name in ("cut.jpg", "blank.png", "blank.mp4"))


@pytest.mark.parametrize(
    ("target", "out", "options", "message"),
    [
        ("missing.png", "new/b.png", {}, "missing.png does not exist"),
        ("blank/a.png", "new/b.png", {}, "No face was found in blank.a.png"),
        ("blank/a.mp4", "new/b.mp4", {}, "No face was found in blank.a.mp4"),
        ("blank", "new", {}, "No file in blank"),
        ("a.png", "b.png", {"source": "blank/a.png"}, "No face was found in blank.a.png"),
        ("a.png", "b.png", {"tracks": [3]}, "none with track number 3"),
        ("a.png", "b.png", {"tracks": [0, 0]}, "chosen twice"),
        ("a.png", "b.png", {"tracks": [0], "person": "a.png"}, "not both"),
        ("a.png", "b.png", {"source": ["a.png", "a.png"]}, "With 2 sources"),
        ("a.png", "b.png", {"person": "blank/a.png"}, "No face was found in blank.a.png"),
        ("blank/a.png", "a.png", {"person": "a.png"}, "would overwrite"),
        ("a.png", "b.mp4", {}, "picture as b.mp4"),
        ("blank/a.mp4", "b.png", {}, "video as b.png"),
        ("a.png", "a.png", {}, "would overwrite"),
        ("blank/a.png", "a.png", {"source": "a.png"}, "would overwrite"),
        ("blank", ".", {"source": "a.png"}, "would overwrite"),
        ("blank", "blank", {}, "would overwrite"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(tmp_path, monkeypatch, experts, target, out, options, message):
    monkeypatch.chdir(tmp_path)
    write_image("a.png", scene(ann=(60, 60)))
    write_image("blank/a.png", scene())
    write_video("blank/a.mp4", [scene()] * 2)
    before = {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")}
    with pytest.raises(UserError, match=message):
        swap_file(target, Stripes(), out, experts=experts, **options)
    assert {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("link", ["a.png", "b.png"])
def test_a_folder_of_links_cannot_be_swapped_onto_their_originals(tmp_path, experts, link):
    write_image(photo := tmp_path / "photos" / "a.png", scene(ann=(60, 60)), synthetic=False)
    write_image(tmp_path / "chosen" / "a.png", scene(ann=(70, 60)), synthetic=False)
    (tmp_path / "chosen" / link).unlink(missing_ok=True)
    (tmp_path / "chosen" / link).symlink_to(photo)
    before = photo.read_bytes()
    with pytest.raises(UserError, match="would overwrite"):
        swap_file(tmp_path / "chosen", NoSwap(), tmp_path / "photos", experts=experts)
    assert photo.read_bytes() == before
