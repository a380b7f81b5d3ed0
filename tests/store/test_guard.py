"""No command replaces its own input, however the two are named."""

import ast
import os
import shutil
from pathlib import Path

import pytest

import byhand

QUICK = "--steps", 1, "--engine", "plain"
SMALL = *QUICK, "--layers", 1, "--width", 8, "--context", 8, "--tokenizer", "char"
BLOCK = "from byhand.model.transformer import Block\nclass Mine(Block): pass\n"
TASK = "def examples():\n    for n in range(50):\n        yield str(n), str(n + 1)\n"
needs_links = pytest.mark.skipif(os.name != "posix", reason="links")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "a.txt").write_text("the dog runs to the cat. " * 20)
    sizes = {"layers": 1, "width": 8, "context": 8, "tokenizer": "char", "engine": "plain"}
    out = folder / "run"
    byhand.train(folder / "a.txt", out=out, steps=1, keep_checkpoints=True, progress=False, **sizes)
    return folder


@pytest.fixture
def spared(made, refused):
    """Beside a.txt and a run with checkpoints, a command is refused and changes no file."""
    shutil.copytree(made, Path(), dirs_exist_ok=True)

    def run(*command):
        before = contents()
        message = refused(*command)
        assert "even with --overwrite" in message and contents() == before
        return message

    return run


def adapter(base):
    settings = {"steps": 1, "engine": "plain", "progress": False}
    return byhand.train("a.txt", from_model=base, lora=4, out="adapter", **settings)


@pytest.mark.parametrize("base", ["run", "run/checkpoints/step-1"])
@pytest.mark.parametrize("lora", [(), ("--lora", 4)])
def test_a_run_does_not_replace_the_model_that_it_starts_from(spared, base, lora):
    assert base in spared("train", "a.txt", "--from", base, *lora, "--out", "run", "--overwrite")


def test_nor_does_a_run_that_was_killed_before_its_first_save(spared):
    for file in Path("run").glob("*.*[nls]"):
        file.unlink()
    base = "--from", "run/checkpoints/step-0", "--lora", 4
    spared("train", "a.txt", *base, *QUICK, "--out", "run", "--resume")


def test_the_base_of_an_adapter_is_an_input_too(spared):
    trained = adapter("run/checkpoints/step-1")
    said = spared("train", "a.txt", "--from", "adapter", *QUICK, "--out", "run", "--overwrite")
    assert "the base of the adapter" in said
    for model in (trained, byhand.load("adapter")):
        for out in ("run", "run/checkpoints/step-1"):
            with pytest.raises(byhand.ByhandError, match="even with --overwrite"):
                model.save(out, overwrite=True)
    assert byhand.load("adapter").config.lora_rank == 4


@pytest.mark.parametrize("folder", ["run", "adapter"])
def test_a_model_may_be_saved_onto_its_own_folder(spared, folder):
    adapter("run")
    model = byhand.load(folder)
    byhand.Optimizer(model, lr=0.1).step(model.gradients(model.batch(["the dog"]))[1])
    assert abs(byhand.load(folder).logits("the") - model.logits("the")).max() > 1e-3
    with pytest.raises(byhand.ByhandError, match="already holds a model"):
        model.save(folder)
    model.save(folder, overwrite=True)
    assert byhand.load(folder).logits("the") == pytest.approx(model.logits("the"), abs=1e-5)


def test_but_not_onto_the_folder_of_its_block(spared):
    Path("run/b.py").write_text(BLOCK)
    model, before = byhand.create(["the dog"], block="run/b.py"), contents()
    with pytest.raises(byhand.ByhandError, match=r"b\.py.*even with --overwrite"):
        model.save("run", overwrite=True)
    assert contents() == before


def test_an_adapter_does_not_take_the_name_of_its_built_in_base(spared):
    spared("train", "a.txt", "--from", "tinyllm", "--lora", 2, "--out", "tinyllm")
    Path("a.txt").write_text("hello world\n" * 9)
    adapter("tinyllm")
    spared("train", "a.txt", "--from", "adapter", "--out", "tinyllm")


def test_an_export_replaces_neither_its_model_nor_the_base(spared):
    byhand.load("run").export("hf")
    adapter("hf")
    assert "the base of the adapter" in spared("export", "adapter", "hf", "--overwrite")
    spared("export", "hf", "hf", "--overwrite")
    assert byhand.load("adapter").config.lora_rank == 4


def test_a_comparison_spares_the_models_that_it_starts_from(spared):
    shutil.copytree("run", "ideas/a-seed0")
    base = "ideas/a-seed0"
    compare = "compare", "a.txt", *QUICK, "--seeds", 1, "--out", "ideas", "--overwrite"
    spared(*compare, "--from", base, "--variant", "a: --lora 2", "--variant", "b: --lora 4")
    spared(*compare, "--variant", f"b: --from {base} --lora 4")


@pytest.mark.parametrize(
    ("name", "content", "before"),
    [
        ("run/b.txt", "the cat " * 50, []),
        ("run/b.txt", "the cat " * 50, ["a.txt", "--val"]),
        ("run/b.toml", "seed = 1", ["a.txt", "--config"]),
        ("run/b.py", BLOCK, ["a.txt", "--block"]),
        ("run/b.py", TASK, ["--task"]),
    ],
    ids=["data", "val", "config", "block", "task"],
)
def test_a_runs_folder_may_hold_no_file_that_it_reads(spared, name, content, before):
    Path(name).write_text(content)
    assert "b." in spared("train", *before, name, *QUICK, "--out", "run", "--overwrite")


@needs_links
def test_other_names_for_the_same_place_change_nothing(spared):
    train = "train", "a.txt", *QUICK, "--lora", 4, "--overwrite"
    Path("alias").symlink_to("run")
    Path("step").symlink_to("run/checkpoints/step-1")
    for out in (
        "alias",
        "./run/",
        "run/checkpoints/..",
        "step/../..",
        "new/../run",
        Path("run").absolute(),
    ):
        spared(*train, "--from", "step", "--out", out)
    Path("run/checkpoints").rename("big-disk")
    Path("run/checkpoints").symlink_to("../big-disk")
    spared(*train, "--from", "big-disk/step-1", "--out", "run")
    Path("linked").mkdir()
    for file in Path("run").glob("[a-z]*.*"):
        Path("linked", file.name).symlink_to(file.absolute())
    spared(*train, "--from", "linked", "--out", "run")


def test_a_path_through_a_folder_that_is_not_there_yet_spares_ones_work(spared, refused):
    for name in ("a.md", "a.toml", "hf/config.json"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("mine")
    before = contents()
    assert "would be lost" in refused("explain", "dog", "--out", "new/../a.md")
    assert "would be lost" in refused("export", "run", "new/../hf", "--overwrite")
    assert "will not be replaced" in refused("new", "--out", "new/../a.toml")
    assert contents() == before


def test_marks_do_not_replace_a_sheet_that_is_being_marked(spared):
    sheets = byhand.load("dog").worksheet(1, "class").sheets
    spared("check", "dog", "class/sheets", "--out", sheets[0])


def test_an_output_may_lie_inside_an_input_or_share_a_word_with_one(spared, cli):
    for _ in range(2):
        assert cli("train", ".", *SMALL, "--out", "char", "--overwrite").code == 0
        assert cli("train", "dog", *QUICK, "--out", "dog", "--overwrite").code == 0
        assert cli("export", "run", "run/hf", "--overwrite").code == 0
        assert cli("report", "run", "--out", "run/report.html").code == 0
    Path("a.txt").rename("run/a.txt")
    assert cli("train", "run/a.txt", "--out", "run", "--resume").code == 0


def test_only_the_guard_clears_a_folder_and_only_these_files_write():
    calls = {"write_bytes", "write_text", "unlink", "rmtree", "rmdir", "rename", "touch"}
    package, clearing, writing = Path(byhand.__file__).parent, set(), set()
    for path in package.rglob("*.py"):
        name = path.relative_to(package).as_posix()
        for node in ast.walk(ast.parse(path.read_bytes())):
            called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if called.endswith("Cleared"):
                clearing.add(name)
            if "." in called and called.rpartition(".")[2] in calls:
                writing.add(name)
    assert clearing == {"store/guard.py"}
    assert writing <= {
        *("store/guard.py", "store/atomic.py", "store/tensors.py", "seal.py"),
        *("store/folder.py", "store/checkpoints.py", "training/tensorboard.py"),  # if Cleared
    }
