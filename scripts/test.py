"""Install what the tests need, and run them. Arguments go to tox, as in ``-e lint``.

Python packages go into .tox. On Debian and Ubuntu, missing system packages for a virtual screen
are installed too, through sudo unless this runs as root.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SCREEN = """
xvfb xauth libgl1 libegl1 libgl1-mesa-dri libglx-mesa0 libxkbcommon-x11-0 libxcb-cursor0
libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxcb-image0 libxcb-render-util0 libxcb-xinerama0
libdbus-1-3 libfontconfig1 libglib2.0-bin fonts-dejavu-core
"""


def install_screen() -> None:
    packages = SCREEN.split()
    if subprocess.run(["dpkg", "-s", *packages], capture_output=True, check=False).returncode:
        apt = [*["sudo"] * (os.geteuid() != 0), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        subprocess.check_call([*apt, "update", "-qq"])
        subprocess.check_call([*apt, "install", "-qq", "--no-install-recommends", *packages])


def main() -> int:
    if shutil.which("apt-get"):
        install_screen()
    home = ROOT / ".tox" / "runner"
    venv.create(home, with_pip=True)
    python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
    subprocess.check_call([python, "-m", "pip", "install", "--quiet", "tox-uv"])
    return subprocess.call([python, "-m", "tox", *(sys.argv[1:] or ["-e", "tests"])], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
