import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import byhand
from byhand import seal
from byhand.store.guard import Guard

FORMS = [".html", ".md", ".json", ".xlsx"]


def listing():
    return [path.name for path in Path().iterdir()]


@pytest.fixture(scope="module")
def trace():
    return byhand.load("dog").explain().only("loss")


@pytest.mark.parametrize("form", FORMS)
def test_only_our_own_unchanged_output_is_replaced(trace, form, refused):
    path = Path(f"a{form}")
    trace.save(path)
    trace.save(path)
    assert seal.is_generated(path)
    ours = path.read_bytes()
    middle = len(ours) // 2
    edited = ours[:middle] + bytes([ours[middle] ^ 1]) + ours[middle + 1 :]
    for content in (edited, ours + b"\n", b"notes" + ours, b"n"):
        path.write_bytes(content)
        with pytest.raises(byhand.ByhandError, match="would be lost"):
            trace.save(path)
        assert path.read_bytes() == content
    assert not seal.is_generated(path)
    assert "would be lost" in refused("explain", "no-such-model", "--out", path)
    assert listing() == [path.name]


def test_a_sealed_workbook_is_still_a_zip_archive(trace):
    assert zipfile.ZipFile(*trace.save("a.xlsx")).comment.endswith(seal.MARK)


def test_no_exercise_is_written_if_its_key_cannot_be(trace):
    Path("a-key.xlsx").write_text("mine")
    with pytest.raises(byhand.ByhandError, match="would be lost"):
        trace.save("a.xlsx", exercise=True)
    assert listing() == ["a-key.xlsx"]


def test_a_report_spares_the_users_page(trained, refused):
    Path("report.html").write_text("mine")
    assert "would be lost" in refused("report", trained)
    assert Path("report.html").read_text() == "mine"


@pytest.mark.skipif(os.name != "posix", reason="links and pipes")
def test_a_link_is_judged_by_its_target_and_only_files_are_replaced(trace):
    Path("link.md").symlink_to("real")
    trace.save("link.md")
    trace.save("link.md")
    assert Path("link.md").is_symlink()
    Path("real").write_text("mine")
    os.mkfifo("pipe.md")
    Path("folder.md").mkdir()
    Path("loop.md").symlink_to("loop.md")
    for name in ("link.md", "pipe.md", "folder.md", "loop.md", "real/a.md"):
        with pytest.raises(byhand.ByhandError, match=name):
            trace.save(name)
    assert Path("real").read_text() == "mine"


def test_a_file_saved_while_ours_is_being_written_survives():
    def slowly(file):
        Path("a.md").write_text("mine")
        file.write_text("ours")

    with pytest.raises(byhand.ByhandError, match="would be lost"):
        Guard([]).write_file(Path("a.md"), slowly)
    assert (listing(), Path("a.md").read_text()) == (["a.md"], "mine")


def test_a_gguf_file_is_sealed_in_its_metadata():
    gguf = pytest.importorskip("gguf")

    def write(file):
        writer = gguf.GGUFWriter(file, "llama")
        writer.add_string(seal.GGUF_KEY, seal.GGUF_VALUE)
        writer.add_tensor("x", np.arange(8, dtype=np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    path = Path("a.gguf")
    Guard([]).write_file(path, write)
    assert seal.is_sealed(path, ".gguf")
    assert gguf.GGUFReader(path).tensors[0].data.tolist() == list(range(8))
    for content in (path.read_bytes()[:-1] + b"!", b"GGUF from elsewhere"):
        path.write_bytes(content)
        with pytest.raises(byhand.ByhandError, match="would be lost"):
            Guard([]).check_file(path)
