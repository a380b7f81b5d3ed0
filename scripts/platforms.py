"""Test byhand on other platforms, from an x86-64 Debian machine. See docs/platforms.md.

python scripts/platforms.py [--smoke] [--keep FOLDER] TARGET... [-- PYTEST ARGUMENT...]

windows   Python for Windows, under Wine
arm       Python for 64-bit ARM Linux, under QEMU
floors    every dependency at the lowest version that pyproject.toml allows
wheels    no tests: every dependency has a wheel for each system and Python that we support
"""

import argparse
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = {
    name: requirements
    for name, requirements in PROJECT["optional-dependencies"].items()
    if name not in ("torch", "test", "benchmark", "dev")
}
PACKAGE = f"{ROOT}[{','.join(EXTRAS)}]"
REQUIREMENTS = [*PROJECT["dependencies"], *(line for lines in EXTRAS.values() for line in lines)]
TEST_TOOLS = ["hypothesis", "openpyxl", "pytest", "pytest-xdist"]

EMULATED_PYTHON = "3.12"
PYTHONS = ["3.11", "3.12", "3.13"]
WINDOWS, ARM_LINUX = "x86_64-pc-windows-msvc", "aarch64-manylinux_2_28"
SYSTEMS = [
    "x86_64-manylinux_2_28",
    ARM_LINUX,
    WINDOWS,
    "aarch64-apple-darwin",
    "x86_64-apple-darwin",
]
DEBIAN_PACKAGES = {
    "windows": ["wine", "wine64", "gcc-mingw-w64-x86-64-win32"],
    "arm": ["qemu-user", "libc6-arm64-cross", "libstdc++6-arm64-cross"],
}

# Wheels built in Rust take random numbers from this function of Windows 10, which Wine 8 lacks.
PROCESS_PRNG = """
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) {
    return SystemFunction036(data, size);
}
"""

# Wine 8 lacks CopyFile2, which shutil can do without, and only pretends to make symbolic links.
WINE_STARTUP = """
import _winapi, os
del _winapi.CopyFile2
def refuse(*arguments, **options):
    raise OSError("no symbolic links, as for most users of Windows")
os.symlink = refuse
"""


def run(*command: object, input: str | None = None) -> None:
    subprocess.run([str(word) for word in command], input=input, text=True, check=True, cwd=ROOT)


def uv(*arguments: object, input: str | None = None) -> str:
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    return subprocess.check_output(command, input=input, text=True, cwd=ROOT)


def install_debian_packages(names: list[str]) -> None:
    status = subprocess.run(["dpkg-query", "--status", *names], capture_output=True, text=True)
    if status.stdout.count("Status: install ok installed") < len(names):
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        in_turn = ["flock", __file__]  # with any other run of this script
        apt_get = [*in_turn, *sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        run(*apt_get, "update")
        run(*apt_get, "install", "--yes", "--no-install-recommends", *names)


def install_python(prefix: Path, conda_platform: str) -> None:
    if not prefix.exists():
        source = ["--channel", "conda-forge", "--platform", conda_platform]
        python = f"python={EMULATED_PYTHON}"
        run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, *source, python)


def install_byhand(*options: object) -> None:
    """As users get it: a wheel built from this checkout, and only wheels beneath it."""
    wheels_only = ["--only-binary", ":all:", "--no-binary", "byhand"]
    uv("pip", "install", *wheels_only, "--reinstall-package", "byhand", PACKAGE, *options)


def target_options(system: str, python: str) -> list[str]:
    return ["--python-platform", system, "--python-version", python, "--python", sys.executable]


def install_for(system: str, site_packages: Path) -> None:
    install_byhand(*TEST_TOOLS, *target_options(system, EMULATED_PYTHON), "--target", site_packages)


def write_launcher(path: Path, command: list[object], template: str = 'exec {} "$@"') -> Path:
    """A shell script that runs the command with the script's own arguments."""
    path.write_text(f"#!/bin/bash\n{template.format(shlex.join(map(str, command)))}\n")
    path.chmod(0o755)
    return path


@contextmanager
def windows(folder: Path) -> Iterator[Path]:
    prefix = folder / "env"
    install_python(prefix, "win-64")
    install_for(WINDOWS, prefix / "Lib/site-packages")
    (prefix / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # it crashes Wine 8, and is optional
    (prefix / "Lib/site-packages/sitecustomize.py").write_text(WINE_STARTUP)
    dll = ["-shared", "-o", prefix / "bcryptprimitives.dll", "-x", "c", "-", "-ladvapi32"]
    run("x86_64-w64-mingw32-gcc", *dll, input=PROCESS_PRNG)
    in_wine: list[object] = [
        "env",
        f"WINEPREFIX={folder / 'wine'}",
        "WINEDEBUG=-all",
        # NumPy needs the real C runtime that comes with Python. The rest would wait for a user.
        "WINEDLLOVERRIDES=ucrtbase=n,b;mscoree,mshtml,winedbg.exe=",
        "LC_ALL=C.UTF-8",  # for the names of files; Python still sees Windows' code page 1252
    ]
    # Under Wine, Python cannot start if a standard stream is a file, so all are made pipes.
    piped = 'set -o pipefail; true | {} "$@" 2>&1 | cat'
    try:
        run(*in_wine, "WINEDEBUG=fixme-all", "wine", "winecfg", "-v", "win10")
        yield write_launcher(folder / "python", [*in_wine, "wine", prefix / "python.exe"], piped)
    finally:
        run(*in_wine, "wineserver", "--wait")


@contextmanager
def arm(folder: Path) -> Iterator[Path]:
    prefix = folder / "env"
    install_python(prefix, "linux-aarch64")
    install_for(ARM_LINUX, prefix / f"lib/python{EMULATED_PYTHON}/site-packages")
    # With -0, Python takes the launcher for its executable, so its subprocesses are emulated too.
    launcher = prefix / "bin/emulated-python"
    qemu = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu", "-0", launcher]
    yield write_launcher(launcher, [*qemu, prefix / f"bin/python{EMULATED_PYTHON}"])


@contextmanager
def floors(folder: Path) -> Iterator[Path]:
    """Exact pins, so that a floor which cannot be installed fails, and is not quietly raised."""
    if unbounded := [line for line in REQUIREMENTS if ">=" not in line.partition(";")[0]]:
        sys.exit(f"pyproject.toml gives no lowest version for {', '.join(unbounded)}.")
    pins = [line.replace(">=", "==", 1) for line in REQUIREMENTS]
    oldest_python = re.findall(r"[\d.]+", PROJECT["requires-python"])[0]
    uv("venv", "--allow-existing", "--python", oldest_python, folder / "env")
    install_byhand(*pins, *TEST_TOOLS, "--python", folder / "env")
    yield folder / "env/bin/python"


def check_wheels() -> None:
    os.environ["MACOSX_DEPLOYMENT_TARGET"] = "13.0"  # the oldest macOS that we support
    for system in SYSTEMS:
        for python in PYTHONS:
            target = target_options(system, python)
            # Resolve as pip does, which prefers a newer source package to an older wheel,
            # and then see that wheels alone will do.
            chosen = uv("pip", "compile", "-", *target, input="\n".join(REQUIREMENTS))
            uv("pip", "compile", "-", *target, "--only-binary", ":all:", input=chosen)


ENVIRONMENTS = {"windows": windows, "arm": arm, "floors": floors}


def obstacle(target: str) -> str | None:
    """Why this machine cannot emulate the target, if it cannot."""
    if target not in DEBIAN_PACKAGES:
        return None
    if platform.machine() != "x86_64" or not shutil.which("apt-get"):
        return "it needs Debian on x86-64"
    return None if shutil.which("micromamba") else "it needs micromamba"


def test(target: str, folder: Path, pytest_arguments: list[str]) -> str:
    """Returns what passed, and raises if anything failed."""
    if target == "wheels":
        check_wheels()
        return f"{len(SYSTEMS)} systems passed"
    if target in DEBIAN_PACKAGES:
        install_debian_packages(DEBIAN_PACKAGES[target])
    folder.mkdir(parents=True, exist_ok=True)
    report = folder / "junit.xml"
    report.unlink(missing_ok=True)
    with ENVIRONMENTS[target](folder) as python:
        options = ["--portable", "-n0", "-q", "-p", "no:cacheprovider", f"--junitxml={report}"]
        run(python, "-m", "pytest", *options, *pytest_arguments)
    # Wine can exit with 0 after a crash, so only pytest's own report shows that it finished.
    counts = ElementTree.parse(report).getroot()[0].attrib
    return f"{int(counts['tests']) - int(counts['skipped'])} tests passed"


def main() -> None:
    ours = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("targets", nargs="+", choices=[*ENVIRONMENTS, "wheels"])
    parser.add_argument("--smoke", action="store_true", help="run only the tests marked smoke")
    parser.add_argument("--keep", type=Path, help="keep the environments here, and reuse them")
    arguments = parser.parse_args(ours)
    pytest_arguments = sys.argv[len(ours) + 2 :]
    if arguments.smoke:
        pytest_arguments += ["-m", "smoke"]
    os.environ.pop("PYTHONPATH", None)  # the installed wheel is under test

    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for target in arguments.targets:
            if reason := obstacle(target):
                results[target] = f"skipped, as {reason}"
                continue
            began = time.monotonic()
            try:
                folder = Path(arguments.keep or scratch, target).resolve()
                passed = test(target, folder, pytest_arguments)
                results[target] = f"{passed} in {time.monotonic() - began:.0f} s"
            except FileNotFoundError as error:
                results[target] = f"FAILED: there is no {error.filename}"
            except subprocess.CalledProcessError as error:
                results[target] = f"FAILED: {shlex.join(error.cmd)}"
    for target, result in results.items():
        print(f"{target}: {result}")
    sys.exit(any(result.startswith("FAILED") for result in results.values()))


if __name__ == "__main__":
    main()
