"""Runs a Windows program under Wine, offline: `python -m tests.rig.wine PROGRAM [ARGUMENTS]`, as root on Debian.

Wine needs a newer system than Debian 12, so it is unpacked into the tests' cache and entered by chroot. Each run gets
a throwaway layer over that folder, and namespaces of its own, so runs cannot meet and leave no process behind. Inside,
the checkout is Z:\\checkout, the tests' cache is Z:\\cache, and PATH has `python`, `cotal` and `pytest`.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement

from cotal.system.locks import locked
from tests.rig import wine_programs
from tests.rig.install import CACHE

CHECKOUT = Path(__file__).parents[2]
DEBIAN = "trixie"  # it has Wine 10, and the broker does not start under Wine 8
PYTHON = "3.12"
CONDA_PACKAGES = (f"python={PYTHON}",)
MARKERS = {"sys_platform": "win32", "platform_machine": "AMD64", "python_full_version": f"{PYTHON}.0"}
VARIABLES = {
    "HOME": "/home",
    "LANG": "C.UTF-8",
    "XDG_RUNTIME_DIR": "/tmp",
    "WINEDEBUG": "-all",
    "WINESERVER": "/usr/lib/wine/wineserver64",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
    "WINEPATH": r"Z:\venv\Scripts;Z:\python;Z:\python\Library\bin;Z:\git\bin",
    "COTAL_TESTS_CACHE": r"Z:\cache",
}
# Wine needs pipes as its output, and its server has to stop by itself to save the registry.
ENTER = """
    set -e
    layers=$1 changes=$2 checkout=$3 cache=$4; shift 4
    root=$changes/root
    ip link set lo up
    mount -t overlay overlay -o "lowerdir=$layers,upperdir=$changes/files,workdir=$changes/work" "$root"
    mount --bind "$checkout" "$root/checkout"
    mount --bind "$cache" "$root/cache"
    mkdir -p "$root/usr/lib/locale"
    mount --bind /usr/lib/locale "$root/usr/lib/locale"  # without it, file names can only be ASCII
    mount --rbind /dev "$root/dev"
    mount -t proc proc "$root/proc"
    exec chroot "$root" env -i -C /checkout "$@"
"""
RUN = '/usr/lib/wine/wine64 "$@"; status=$?; "$WINESERVER" -k; "$WINESERVER" -w; exit $status'


def run(layers: list[Path], *command: str, keep: Path | None = None) -> int:
    """Runs a Windows command on top of the layers. What it changes is thrown away, or becomes the layer `keep`."""
    with TemporaryDirectory(prefix="wine-run-", dir=CACHE) as changes:
        for name in ("root", "files", "work"):
            Path(changes, name).mkdir()
        namespaces = ("unshare", "--net", "--mount", "--pid", "--kill-child")
        places = (":".join(map(str, layers)), changes, CHECKOUT, CACHE)
        variables = (f"{name}={value}" for name, value in VARIABLES.items())
        inside = (*variables, "/bin/sh", "-c", RUN, "wine", *command)
        search = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        status = subprocess.run([*namespaces, "sh", "-c", ENTER, "enter", *places, *inside], env=search).returncode
        if keep and status:
            sys.exit(f"`{' '.join(command)}` failed under Wine.")
        if keep:
            Path(changes, "files").rename(keep)
        return status


def layers() -> list[Path]:
    """Returns the folders that make up the Windows machine, the top one first, and installs those that are missing."""
    system = _layer("wine-system", (DEBIAN, CONDA_PACKAGES), _install_system)
    prefix = _layer("wine-prefix", system.name, lambda folder: run([system], "wineboot", "--init", keep=folder))
    lock = (CHECKOUT / "requirements/dev.txt").read_text()
    packages = _layer(
        "wine-packages", (prefix.name, lock), lambda folder: _install_lock([prefix, system], lock, folder)
    )
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    install = ("python", "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation", "-e", ".")
    below = [packages, prefix, system]
    cotal = _layer("wine-cotal", (packages.name, project), lambda folder: run(below, *install, keep=folder))
    hosts = _layer("wine-hosts", (wine_programs.NPM_PACKAGES, wine_programs.SHIMS), wine_programs.install_hosts)
    return [_layer("wine-git", (DEBIAN, wine_programs.GIT_SETTINGS), _install_git), hosts, cotal, *below]


def _layer(name: str, contents: object, install: Callable[[Path], object]) -> Path:
    folder = CACHE / f"{name}-{zlib.crc32(repr(contents).encode()):08x}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with locked(CACHE / f"{name}.lock"):
        if not folder.exists():
            print(f"Installing {name} into {folder}...", file=sys.stderr)
            shutil.rmtree(unfinished := folder.with_suffix(".unfinished"), ignore_errors=True)
            install(unfinished)
            unfinished.rename(folder)
    return folder


def _install_system(root: Path) -> None:
    for name in ("cache", "checkout", "dev", "home", "proc", "tmp", "var/lib/dpkg"):
        (root / name).mkdir(parents=True)
    with TemporaryDirectory() as downloads:
        packages = _download_debian(Path(downloads), "wine64", "coreutils", "dash")
        for package in packages:
            subprocess.run(["dpkg-deb", "-x", package, root], check=True)
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        # Wine's own install script supplies zlib1.dll, without which user32 and ole32 do not load.
        (root / "usr/lib/x86_64-linux-gnu/wine/i386-windows").mkdir(parents=True, exist_ok=True)
        libwine = next(package for package in packages if package.name.startswith("libwine_"))
        script = subprocess.check_output(["dpkg-deb", "-I", libwine, "postinst"])
        subprocess.run(["chroot", root, "sh", "-s", "configure"], input=script, check=True)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    create = ["micromamba", "create", "-q", "-y", "-p", root / "python", "--platform", "win-64", "-c", "conda-forge"]
    subprocess.run([*create, *CONDA_PACKAGES], check=True)


def _install_git(layer: Path) -> None:
    with TemporaryDirectory() as downloads:
        apt = _apt(Path(downloads), "deb-src")
        subprocess.run([*apt, "source", "--download-only", "git"], cwd=downloads, check=True)
        wine_programs.build_git(layer, next(Path(downloads).glob("git_*.orig.tar.xz")))


def _download_debian(folder: Path, *names: str) -> list[Path]:
    """Downloads packages with all that they need, and installs nothing."""
    apt = _apt(folder, "deb")
    subprocess.run([*apt, "install", "--yes", "--download-only", "--no-install-recommends", *names], check=True)
    return sorted(folder.glob("archives/*.deb"))


def _apt(folder: Path, kind: str) -> list[str]:
    """Returns an apt-get that keeps its state in a folder, and knows the newer Debian on this machine's mirror."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "archives/partial").mkdir(parents=True)
    (folder / "status").touch()
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirror = next(uri for uri in subprocess.check_output(query, text=True).split() if uri.endswith("/debian/"))
    keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (folder / "sources.list").write_text(f"{kind} [signed-by={keys}] {mirror} {DEBIAN} main\n")
    places = {
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "none",
        "State::Lists": "lists",
        "State::status": "status",
        "Cache": "",
    }
    apt = [
        "apt-get",
        "-qq",
        "-oAPT::Sandbox::User=root",
        *(f"-oDir::{key}={folder / to}" for key, to in places.items()),
    ]
    subprocess.run([*apt, "update"], check=True)
    return apt


def _install_lock(below: list[Path], lock: str, folder: Path) -> None:
    """Fetches the lock's Windows wheels here, and has Windows' own pip install the lock from them."""
    pins = map(Requirement, re.findall(r"^(\w.*) \\$", lock, re.MULTILINE))
    wanted = [f"{pin.name}{pin.specifier}" for pin in pins if not pin.marker or pin.marker.evaluate(MARKERS)]
    with TemporaryDirectory(prefix="wine-wheels-", dir=CACHE) as layer:
        download = [sys.executable, "-m", "pip", "download", "-q", "--disable-pip-version-check", "--no-deps"]
        for_windows = ["--platform", "win_amd64", "--python-version", PYTHON, "--only-binary", ":all:"]
        subprocess.run([*download, *for_windows, "--dest", f"{layer}/wheels", *wanted], check=True)
        pip = r"Z:\venv\Scripts\python -m pip install -q --no-index --no-deps --require-hashes -f Z:\wheels"
        script = rf"python -m venv Z:\venv && {pip} -r requirements\dev.txt"
        run([Path(layer), *below], "cmd", "/c", script, keep=folder)


if __name__ == "__main__":
    if os.geteuid() != 0 or not all(map(shutil.which, ("apt-get", "micromamba"))):
        sys.exit("The Windows tests need root on Debian, and micromamba.")
    sys.exit(run(layers(), *sys.argv[1:]))
