"""What virtual_gpus.sh needs of the build tree, in one folder that can be moved."""

import shutil
from pathlib import Path

from support import BUILD, DOUBLE

TESTS = Path(__file__).resolve().parent.parent


def gather_doubles(folder):
    shutil.copytree(DOUBLE / "machine", folder)
    for file in (TESTS / "double/nvidia-smi", TESTS / "package/virtual_gpus.sh"):
        shutil.copy(file, folder)
    shutil.copy(BUILD / "tests/virtual/program13", folder / "program")
    return folder
