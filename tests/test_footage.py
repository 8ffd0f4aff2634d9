import pytest
import torch
from toy_scenes import SHAPE, scene, toy_experts

from minifs import UserError
from minifs.data.footage import footage_set
from minifs.geometry import to_tensor
from minifs.media.images import write_image
from minifs.media.video import write_video


@pytest.fixture
def experts(monkeypatch, tmp_path):
    monkeypatch.setenv("MINIFS_CACHE", str(tmp_path / "cache"))
    return toy_experts(monkeypatch)


def test_a_picture_gives_the_chosen_face_with_a_margin(tmp_path, experts):
    frame = scene(ann=(170, 60), bob=(60, 60))
    write_image(tmp_path / "a.png", frame)
    faces = footage_set(tmp_path / "a.png", 56, experts, tracks=[0])
    assert faces.stored(torch.arange(len(faces))).images.shape == (1, 3, 70, 70)
    aligned = faces.faces(torch.tensor([0]), 56)
    torch.testing.assert_close(aligned.landmarks[0], SHAPE)
    torch.testing.assert_close(aligned.images[0], to_tensor(frame[32:88, 142:198]), atol=0.01, rtol=0)
    assert footage_set(faces.folder, 56, experts).folder == faces.folder


def test_a_folder_names_its_bad_files_each_time(tmp_path, experts, capsys):
    folder = tmp_path / "ann"
    write_video(folder / "clips" / "a.mp4", [scene(ann=(60 + n, 60)) for n in range(20)] + [scene()])
    write_image(folder / "b.png", scene(ann=(60, 60)))
    write_image(folder / "blank.png", scene())
    (folder / "empty.jpg").touch()
    (folder / "Thumbs.db").touch()
    for _ in range(2):
        faces = footage_set(folder, 32, experts)
        assert len(faces) == 21 and faces.info["files"] == {"b.png": 1, "clips/a.mp4": 20}
        blank, empty = [line for line in capsys.readouterr().err.splitlines() if "Skipped" in line]
        assert "No face" in blank and "blank.png" in blank and "empty.jpg is empty" in empty


def test_the_cache_follows_content_size_and_experts(tmp_path, experts):
    path = tmp_path / "a.png"
    write_image(path, scene(ann=(60, 60)))
    folders = [footage_set(path, 32, experts).folder]
    path.touch()
    assert footage_set(path, 32, experts).folder == folders[0] and experts.calls["search"] == 1
    folders.append(footage_set(path, 48, experts).folder)
    write_image(path, scene(ann=(61, 60)))
    folders.append(footage_set(path, 32, experts).folder)
    experts.fingerprint = "retrained"
    folders.append(footage_set(path, 32, experts).folder)
    assert len(set(folders)) == 4


@pytest.mark.parametrize("name", ["nobody", "nobody/blank.png"])
def test_footage_without_a_face_is_named_and_not_cached(tmp_path, experts, name):
    write_image(tmp_path / "nobody" / "blank.png", scene())
    with pytest.raises(UserError, match="No face was found in .*nobody"):
        footage_set(tmp_path / name, 32, experts)
    assert not list((tmp_path / "cache").glob("*"))
