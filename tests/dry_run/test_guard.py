"""A dry run changes no file and no server, and the program cannot tell."""

import contextlib
import hashlib
import http.server
import os
import random
import sqlite3
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "guard"
NO_VERDICT = 2  # most programs here use no GPU
MIB = 1 << 20


def state_of(top):
    """All that is known about each file, but for when it was read."""
    state = {}
    for path in [top, *top.rglob("*")]:
        facts = path.lstat()
        is_small_file = path.is_file() and not path.is_symlink() and facts.st_size < MIB
        state[path] = (
            *facts[:7],
            facts.st_mtime_ns,
            facts.st_ctime_ns,
            hashlib.sha256(path.read_bytes()).digest() if is_small_file else None,
        )
    return state


@pytest.fixture
def guarded(dry_run):
    """Runs a command that must succeed and leave the working folder as it was."""

    def run(*command, **variables):
        before = state_of(Path.cwd())
        shell = ["sh", "-c", '"$@"; echo "status $?"', "sh", *command]
        output = dry_run.command("--gpu", "t4", "--", *shell, status=NO_VERDICT, **variables).stderr
        assert state_of(Path.cwd()) == before
        assert "status 0\n" in output, output
        return output

    run.python = lambda code, **more: run(sys.executable, "-c", textwrap.dedent(code), **more)
    return run


class Recorder(http.server.BaseHTTPRequestHandler):
    """Serves the files of the hub's repository org/real, and notes every request."""

    def answer(self):
        self.server.requests.append((self.command, self.path))
        is_there = self.path.startswith("/org/real/resolve/")
        body = f"content of {self.path.rpartition('/')[2]}".encode() * is_there
        self.send_response_only(200 if is_there else 404)
        self.send_header("Content-Length", str(len(body)))
        if is_there:
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", "1" * 40)
        else:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as mock:
        mock.requests = []
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, args=(0.05,)).start()
        yield mock
        mock.shutdown()


def plant_at_random(folder, choices, files, depth=0):
    folder.mkdir(parents=True)
    for name in "abcd":
        kind = choices.choice(["folder"] * (4 - depth) * (depth < 3) + ["file", "link", "same", ""])
        if kind == "folder":
            plant_at_random(folder / name, choices, files, depth + 1)
        elif kind == "link":
            (folder / name).symlink_to(choices.choice(["a", "b/c", "../d"]))
        elif kind == "same" and files:
            os.link(choices.choice(files), folder / name)
        elif kind:
            (folder / name).write_bytes(choices.randbytes(choices.choice([0, 20, 70_000])))
            files.append(folder / name)


def test_random_operations_give_what_they_would_for_real(guarded, tmp_path):
    for top in Path.cwd(), tmp_path / "real":
        for seed in range(int(os.environ.get("TALLYHEAP_TEST_SEEDS", 10))):
            plant_at_random(top / str(seed), random.Random(seed), [])
    script = [sys.executable, SCRIPTS / "random_operations.py"]
    real = subprocess.check_output([*script, tmp_path / "real", "400"], text=True).splitlines()
    seen = [line for line in guarded(*script, Path.cwd(), 400).splitlines() if line[:2] == "= "]
    assert sum("'do_rename', None" in line for line in real) > 20
    for number, (line, real_line) in enumerate(zip(seen, real, strict=True)):
        assert line == real_line, real[max(number - 5, 0) : number]


def plant_job(top):
    for name in "out/step-1/weights", "out/step-2/weights", "log", "data/rows", "data/other":
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"real {name}\n")
    (top / "out/latest").symlink_to("step-2")
    os.link(top / "log", top / "same_as_log")
    with contextlib.closing(sqlite3.connect(top / "data.db")) as database:
        database.executescript("create table t (x); insert into t values (1)")


def test_ordinary_programs_work_as_they_would_for_real(guarded, tmp_path):
    plant_job(Path.cwd())
    plant_job(tmp_path / "real")
    command = ["sh", SCRIPTS / "programs.sh", SCRIPTS, sys.executable]
    real = subprocess.check_output(command, cwd=tmp_path / "real", text=True)
    output = guarded(*command)
    assert output[: len(real)] == real
    assert "changed, renamed or deleted" in output


def test_safetensors_renames_its_file_into_place_past_libc(guarded):
    Path("model.safetensors").write_text("real")
    guarded.python("""
        import numpy, safetensors.numpy
        safetensors.numpy.save_file({"w": numpy.zeros(1 << 20)}, "model.safetensors")
        assert safetensors.numpy.load_file("model.safetensors")["w"].shape == (1 << 20,)
    """)


def test_a_killed_program_leaves_nothing_even_in_shared_memory(dry_run, tmp_path):
    kept, invented = (Path(f"/dev/shm/guard-test-{os.getpid()}-{name}") for name in "ab")
    kept.write_text("real")
    try:
        script = f"echo 0 > {kept}; echo 0 > {invented}; echo 0 > done; kill -9 $$"
        output = dry_run.command("--gpu", "t4", "--", "sh", "-c", script, status=NO_VERDICT).stderr
        assert (kept.read_text(), invented.exists(), os.listdir()) == ("real", False, [])
    finally:
        kept.unlink()
        invented.unlink(missing_ok=True)
    assert "wrote 2 files, such as /" in output
    assert f"changed, renamed or deleted {kept}, in its own view only" in output


def test_a_static_program_fails_rather_than_destroys(guarded, tmp_path):
    Path("weights").write_text("real")
    source = """
        #include <fcntl.h>
        #include <sys/stat.h>
        #include <unistd.h>
        int main(void) {
            return open("weights", O_RDONLY) < 0 || open("weights", O_WRONLY | O_TRUNC) >= 0 ||
                   !chmod("weights", 0) || !unlink("weights") || !mkdir("new", 0777);
        }"""
    program = tmp_path / "static"
    subprocess.run(
        ["cc", "-static", "-xc", "-", "-o", program], input=source, text=True, check=True
    )
    guarded(program)


def test_only_the_output_reaches_files_that_the_command_inherited(dry_run, tmp_path):
    command = dry_run.command("--gpu", "t4", "--", "true", status=NO_VERDICT).args[0]
    for name in "results", "output":
        Path(name).write_text("real\n")
    script = "echo invented >&3; cat results; echo again > /dev/stdout"
    shell = '"$0" dry-run --gpu t4 -- sh -c "$1" 3>> results >> output'
    subprocess.run(["sh", "-c", shell, command, script], env={"PATH": os.defpath}, check=False)
    assert Path("results").read_text() == "real\n"
    assert Path("output").read_text() == "real\nreal\ninvented\nagain\n"


def test_zeros_and_huge_files_take_no_room(guarded):
    for name in "renamed", "appended", "mapped", "updated", "emptied":
        Path(name).write_bytes(b"x" * 5 * MIB)
        os.truncate(name, 65 * MIB)
    output = guarded.python("""
        import ctypes, fcntl, mmap, os, pathlib, shutil
        MIB = 1 << 20

        def used():
            copies = pathlib.Path(os.environ["_TALLYHEAP_DRY_RUN"], "view/copies").iterdir()
            return sum(os.stat(f).st_blocks * 512 for f in [*copies, "zeros", "best", "streamed"])

        with open("zeros", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, 40 * MIB)
            file.write(b"head" + bytes(40 * MIB) + b"tail")
        shutil.copy("zeros", "best")
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        stream = ctypes.c_void_p(libc.fopen(b"streamed", b"w"))
        assert libc.fwrite(bytes(40 * MIB), 1, 40 * MIB, stream) == 40 * MIB
        os.rename("renamed", "older")
        os.chmod("older", 0o600)
        open("emptied", "w").close()
        with open("appended", "a") as file:
            file.write("end")
        with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[0] = 0
            assert mapped[:2] == b"\\0x"
        with open("updated", "r+b", buffering=0) as file:
            assert file.read(2) == b"xx"
            assert fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
            assert used() < 4 * MIB
            file.write(b"new")
        assert 5 * MIB < used() < 9 * MIB
        assert open("updated", "rb").read(6) == b"xxnewx"
        assert open("appended", "rb").read() == b"x" * 5 * MIB + bytes(60 * MIB) + b"end"
        assert open("older", "rb").read() == b"x" * 5 * MIB + bytes(60 * MIB)
        assert open("emptied", "rb").read() == b""
        assert open("best", "rb").read() == b"head" + bytes(40 * MIB) + b"tail"
    """)
    assert "mapped for writing" in output


def test_compilers_get_a_lasting_cache_that_is_not_the_users(guarded, tmp_path):
    script = (
        "for f in $TRITON_CACHE_DIR $TORCHINDUCTOR_CACHE_DIR; do mkdir -p $f; : > $f/tuned; done"
    )
    script += '; ln -s "$PWD" $f/out; echo invented > $f/out/weights'
    cache = tmp_path / "cache"
    guarded("sh", "-ec", script, XDG_CACHE_HOME=cache, TRITON_CACHE_DIR=Path.cwd())
    assert sorted(str(path.relative_to(cache)) for path in cache.rglob("tuned")) == [
        "tallyheap/dry-run/t4/torchinductor_cache/tuned",
        "tallyheap/dry-run/t4/triton/tuned",
    ]


def test_no_upload_reaches_the_hub_and_only_downloads_are_kept(guarded, server, tmp_path):
    hub, checkpoints = tmp_path / "hub", tmp_path / "torch/hub/checkpoints"
    script = """
        import os, pathlib, uuid
        from huggingface_hub import ModelCard, create_repo, delete_repo, errors, hf_hub_download
        from huggingface_hub import HfApi, upload_file, upload_folder

        repo = create_repo("model", exist_ok=True).repo_id
        upload_file(path_or_fileobj=b"0", path_in_repo="weights", repo_id=repo)
        assert upload_folder(repo_id=repo, folder_path=".", run_as_future=True).result().commit_url
        HfApi().delete_file("weights", "org/real")
        delete_repo("org/real")
        try:
            ModelCard.load(repo)
        except errors.EntryNotFoundError:
            pass

        kept, spoilt = (pathlib.Path(hf_hub_download("org/real", name)) for name in "ab")
        assert kept.read_text() == "content of a"
        spoilt.write_text("invented")
        (kept.parent / "own").write_text("invented")
        (kept.resolve().parent / ("0" * 40)).write_text("invented")

        checkpoints = pathlib.Path(os.environ["CHECKPOINTS"])
        checkpoints.mkdir(parents=True)
        for name, draft in ("fetched", f".{uuid.uuid4().hex}.partial"), ("own", ".partial"):
            (checkpoints / (name + draft)).write_text(name)
            (checkpoints / (name + draft)).rename(checkpoints / name)
    """
    variables = {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path / "home", "HF_HUB_CACHE": hub}
    output = guarded.python(script, CHECKPOINTS=checkpoints, **variables)
    assert "Hugging Face Hub were skipped" in output
    assert {method for method, _ in server.requests} == {"GET", "HEAD"}
    assert [path.read_text() for path in hub.rglob("*") if path.is_file()] == ["content of a"]
    assert os.listdir(checkpoints) == ["fetched"]

    server.requests.clear()
    before = state_of(hub)
    script = """
        import os, shutil
        from huggingface_hub import hf_hub_download
        with open(hf_hub_download("org/real", "a"), "r+") as file:
            assert file.read() == "content of a"
            file.write("invented")
        shutil.rmtree(os.environ["HF_HUB_CACHE"])
    """
    guarded.python(script, **variables)
    assert ("GET", "/org/real/resolve/main/a") not in server.requests
    assert state_of(hub) == before
