import numpy as np
import pytest
import torch

from outrider.core import archive
from outrider.core.errors import DamagedFile, InputError


def test_a_tree_comes_back_whole(tmp_path):
    tree = {
        "a/b": np.arange(6).reshape(2, 3).T,
        "a": {"b": torch.tensor(2.0), "$array": np.zeros((0, 3), bool)},
        "numbered": {1: [None, "text", 2**100, np.float32(0.5)]},
    }
    archive.write(tmp_path / "file", tree)
    found = archive.read(tmp_path / "file")
    assert np.array_equal(found["a/b"], tree["a/b"])
    assert torch.equal(found["a"]["b"], tree["a"]["b"]) and found["a"]["$array"].shape == (0, 3)
    assert found["numbered"] == {1: [None, "text", 2**100, 0.5]}


def test_an_object_is_refused_rather_than_pickled(tmp_path):
    with pytest.raises(TypeError, match="a/b is a set"):
        archive.write(tmp_path / "file", {"a": {"b": {1}}})
    assert not list(tmp_path.iterdir())


def test_every_flipped_bit_and_every_cut_is_noticed(tmp_path):
    path = tmp_path / "file"
    archive.write(path, {"weights": np.arange(4.0), "step": 7})
    whole = path.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(InputError):
                archive.read(path)


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT", archive.FORMAT + 1)
        archive.write(tmp_path / "file", {})
    with pytest.raises(InputError, match="Upgrade Outrider"):
        archive.read(tmp_path / "file")


def test_a_chunk_is_written_once_and_checked_when_read(tmp_path):
    reads = []
    chunk = archive.Chunk(lambda: reads.append(1) or {"x": np.arange(3)})
    archive.write(tmp_path / "one", [chunk])
    archive.write(tmp_path / "two", [chunk])
    assert len(reads) == 1 and archive.chunk_names(tmp_path / "two") == {chunk.name}
    assert archive.read(tmp_path / "two")[0].read()["x"].tolist() == [0, 1, 2]
    (tmp_path / "chunks" / chunk.name).unlink()
    with pytest.raises(DamagedFile, match="missing"):
        archive.read(tmp_path / "two")[0].read()
