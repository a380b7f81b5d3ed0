import re
import sys
from pathlib import Path
from types import SimpleNamespace

import IPython.display
import pytest

import byhand
from byhand.ui import live
from byhand.ui.chart import Curve, chart
from byhand.ui.progress import Display, Lines


@pytest.fixture
def marked_up(monkeypatch):
    """Text that a careless view would obey, and a view that samples at every chance."""
    monkeypatch.setattr(Display, "sample", lambda *_: "[bold]</script>\x1b]0;title\x07")
    Path("a.txt").write_text("some text\n" * 300)
    return "a.txt"


def test_a_terminal_gets_the_live_view(marked_up, small, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    byhand.train(marked_up, **{**small, "progress": True})
    out, err = capsys.readouterr()
    for words in ["step 30 of 30", "tokens/s", " left", "validation", "[bold]</script>\\x1b]0"]:
        assert words in err
    assert re.search("[⠁-⣿]{5}", err)
    assert "\x1b]0" not in err
    assert not out


def test_a_notebook_gets_one_display_that_is_updated(marked_up, small, monkeypatch):
    frames = []

    def display(page, display_id):
        assert not frames
        frames.append(page)
        return SimpleNamespace(update=frames.append)

    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=True))
    monkeypatch.setattr(IPython.display, "display", display)
    byhand.train(marked_up, **{**small, "progress": True})
    html = frames[-1]._repr_mimebundle_(None, None)["text/html"]
    assert len(frames) > 1
    assert "step 30 of 30" in html
    assert "[bold]&lt;/script&gt;" in html


def test_a_log_gets_plain_lines_and_real_samples(book, small, monkeypatch, capsys):
    monkeypatch.setattr(Lines, "sample_every", 0)
    watched = byhand.train(book, dropout=0.1, **{**small, "progress": True})
    assert re.search(r"sample: .{20}", capsys.readouterr().err)
    unwatched = byhand.train(book, dropout=0.1, **small)
    assert (watched.weights.flat == unwatched.weights.flat).all()


def test_a_falling_loss_runs_from_the_top_left_to_the_bottom_right():
    falling = Curve("loss", live.COLOURS["train_loss"], [(10, 3.0), (100, 1.0)])
    *rows, legend = chart([falling], 100, 40, 5).plain.split("\n")
    inked = [re.search("[⠁-⣿]", row).start() for row in rows]
    assert inked == sorted(set(inked))
    assert (rows[0].split()[0], rows[-1].split()[0], legend.split()[-1]) == (
        "3.00",
        "1.00",
        "1.000",
    )
    assert max(map(len, rows)) <= 40
