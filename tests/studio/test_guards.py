import http.client
import json
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from byhand.studio import models, server
from byhand.studio.answers import ANSWERS
from byhand.studio.server import REQUEST_LIMIT
from byhand.studio.train import UPLOAD_LIMIT

PATHS = [("GET", ""), ("GET", "assets/look.css")]
PATHS += [("POST", f"api/{path}") for path in ANSWERS]


def test_the_command_prints_its_address_and_listens_on_loopback_alone(trained):
    command = [sys.executable, "-m", "byhand", "studio", trained, "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            address = urlsplit(process.stdout.readline().decode().strip())
            connection = http.client.HTTPConnection(address.netloc, timeout=60)
            connection.request("POST", address.path + "api/models", "{}")
            assert json.load(connection.getresponse())["first"] == "named:book"
            connection.close()
            if sys.platform == "linux":
                sockets = psutil.Process(process.pid).net_connections()
                listening = [x.laddr for x in sockets if x.status == psutil.CONN_LISTEN]
                assert listening == [("127.0.0.1", address.port)]
                process.send_signal(signal.SIGINT)
                assert process.wait(60) == 0
                assert b"Traceback" not in process.stderr.read()
        finally:
            process.kill()
    assert list(Path().iterdir()) == []  # the workspace is made only when it is needed


def test_a_busy_port_and_a_wrong_model_get_clear_messages(refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in refused("studio", "--port", port, "--no-browser")
    assert "Did you mean tinyllm?" in refused("studio", "tinylm", "--port", 0, "--no-browser")


def test_without_a_port_a_busy_usual_one_gives_way(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(server, "USUAL_PORT", taken.getsockname()[1])
        with server.Server(Path("workspace"), port=None).socket as own:
            assert own.getsockname()[1] != server.USUAL_PORT


def test_connections_send_small_answers_at_once():
    with (
        server.Server(Path("workspace")).socket as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_every_route_needs_the_token_the_host_and_the_origin(studio):
    address = urlsplit(studio.address)
    token, port = address.path.strip("/"), address.port
    assert len(token) >= 22
    wrong_headers = [
        {"Host": f"example.com:{port}"},
        {"Host": f"127.0.0.1.example.com:{port}"},
        {"Host": "127.0.0.1"},
        {"Origin": "http://example.com"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": "null"},
    ]
    for method, path in PATHS:
        for prefix in ("/", f"/{token[:-1]}/", f"/{token}x/", "/%C3%A9/"):
            answer = studio.request(method, prefix + path, "{}")
            assert answer.status == 403 and token.encode() not in answer.body
        for headers in wrong_headers:
            assert studio.request(method, path, "{}", headers).status == 403
    own = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert studio.request("POST", "api/models", "{}", own).status == 200


def test_every_answer_has_a_strict_policy_and_gives_no_referrer(studio):
    for path in ("", "assets/studio/shell.js", "absent", "/"):
        headers = studio.request("GET", path).headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "script-src 'self';" in policy
        assert "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert headers["referrer-policy"] == "no-referrer"
        assert "set-cookie" not in headers


def test_only_the_assets_are_served(studio):
    for path in ("../templates.py", "%2e%2e/templates.py", "..%5Ctemplates.py", f"/{__file__}"):
        assert studio.request("GET", f"assets/{path}").status == 404


def test_the_browser_can_name_no_code_and_no_path(studio):
    script = b"open('ran', 'w')\ndef examples(random): yield 'a', 'b'\n"
    Path("task.py").write_bytes(script)
    studio.post("train/upload", file=("task.py", script))
    for route in ("train/preview", "train/start"):
        for task in ("task.py", str(studio.workspace / "data/task.py")):
            assert "--task must be" in studio.refused(route, task=task)
        for key in ("config", "block", "data", "out", "val", "target", "from_model", "resume"):
            assert "no setting called" in studio.refused(route, task="copy", **{key: "task.py"})
        for key in ("tokenizer", "example", "encoding"):
            assert "must be" in studio.refused(route, **{key: "task.py"})
    assert not Path("ran").exists()


def test_names_cannot_leave_the_workspace(studio, trained):
    shutil.copytree(trained, "outside/model")
    shutil.copytree(trained, "tinyllm")
    Path("secret.txt").write_text("a secret " * 1000)
    studio.post("train/upload", file=("a.txt", b"text"))
    (studio.workspace / "runs").mkdir()
    outside = [
        "../../outside/model",
        "..\\..\\outside\\model",
        str(Path("outside/model").absolute()),
    ]
    for name in [*outside, "..", ".", "", "C:model", "nul", "a\0b", "a/b"]:
        assert "cannot be a name" in studio.refused("models/open", model=f"run:{name}")
        for route in ("train/watch", "train/resume"):
            assert "cannot be a name" in studio.refused(route, name=name)
        if name:
            assert "cannot be a name" in studio.refused("train/start", task="copy", name=name)
    for name in ["outside/model", "./outside/model", "~", "named:model", *outside]:
        assert "not a Hugging Face id" in studio.refused("models/open", model=name)
        assert "not a Hugging Face id" in studio.refused(
            "train/preview", files=["a.txt"], base=name
        )
    for name in ("../../secret.txt", str(Path("secret.txt").absolute())):
        assert "cannot be a name" in studio.refused("train/preview", files=[name])
        assert studio.post("train/upload", file=(name, b"new"))["name"].endswith("secret.txt")
    assert Path("secret.txt").read_text().startswith("a secret")
    assert studio.post("models/open", model="tinyllm")["vocabulary"] == 17
    assert sorted(x.name for x in Path().iterdir()) == [
        "outside",
        "secret.txt",
        "tinyllm",
        "workspace",
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="making a link needs a privilege")
def test_links_are_not_followed(studio, trained, book):
    runs, data = studio.workspace / "runs", studio.workspace / "data"
    shutil.copytree(trained, runs / "partly")
    (runs / "partly/tokenizer.json").unlink()
    (runs / "partly/tokenizer.json").symlink_to(trained / "tokenizer.json")
    (runs / "wholly").symlink_to(trained)
    Path("elsewhere").mkdir()
    shutil.copy(book, "elsewhere")
    data.symlink_to(Path("elsewhere").absolute())
    assert [x for x in studio.post("models")["models"] if x["group"] == "run"] == []
    assert studio.post("train/holdings")["files"] == []
    for name in ("partly", "wholly"):
        assert "link" in studio.refused("models/open", model=f"run:{name}")
    assert "link" in studio.refused("train/preview", files=["book.txt"])
    assert "link" in studio.refused("train/upload", file=("new.txt", b"text"))
    assert [x.name for x in Path("elsewhere").iterdir()] == ["book.txt"]


def test_a_runs_record_cannot_make_the_studio_read_or_run_a_file(studio, trained, adder):
    shutil.copytree(trained, studio.workspace / "runs/book")  # its data lies outside
    assert "no file called book.txt" in studio.refused("train/resume", name="book")
    studio.post("train/upload", file=("task.py", b"open('ran', 'w')"))
    config = Path(shutil.copytree(adder, studio.workspace / "runs/own"), "config.json")
    description = json.loads(config.read_text())
    description["training"]["job"]["task"] = str(studio.workspace / "data/task.py")
    config.write_text(json.dumps(description))
    assert "came from a file" in studio.refused("train/resume", name="own")


@pytest.mark.parametrize(
    ("path", "limit", "stated"),
    [("use/write", REQUEST_LIMIT, b"200 kB"), ("train/upload", UPLOAD_LIMIT, b"200 MB")],
)
def test_a_long_request_is_refused_before_it_is_sent(studio, path, limit, stated):
    answer = studio.request("POST", f"api/{path}", headers={"Content-Length": limit + 1})
    assert answer.status == 413 and stated in answer.body
    assert list(studio.workspace.rglob("*")) == []


def test_a_request_of_no_stated_length_is_refused_before_it_ends(studio):
    chunk = b"%x\r\n" % (REQUEST_LIMIT + 1) + b" " * (REQUEST_LIMIT + 1) + b"\r\n"
    answer = studio.request("POST", "api/use/write", chunk, {"Transfer-Encoding": "chunked"})
    assert answer.status == 413


def test_malformed_requests_get_messages(studio):
    for body in (b"", b"[]", b"\xff", b'{"model": "\\ud800"}', b'{"model":' + b"[" * 50_000):
        answer = studio.request("POST", "api/models/open", body)
        assert answer.status == 400 and b"not a JSON object" in answer.body
    assert "model must be text" in studio.refused("models/open", model=3)


def test_few_models_stay_in_memory_and_a_changed_run_is_read_again(studio, trained, monkeypatch):
    registry = studio.server.studio.models
    monkeypatch.setattr(models, "MOST_MODELS", 2)
    for name in ("tinyllm", "dog", "tinyllm", "dog-1layer"):
        registry.get(name)
    assert list(registry.in_memory) == ["tinyllm", "dog-1layer"]
    monkeypatch.setattr(models, "MOST_BYTES", 1)
    folder = shutil.copytree(trained, studio.workspace / "runs/book")
    first = registry.get("run:book")
    assert list(registry.in_memory) == ["run:book"] and registry.get("run:book") is first
    registry.get("tinyllm").save(folder, overwrite=True)
    assert registry.get("run:book").config.vocabulary == 17
