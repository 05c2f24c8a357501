"""Makes the install under PREFIX fit for a wheel: it needs no package, and holds no link."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

# What every glibc system has, and a manylinux wheel may count on.
EVERYWHERE = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|z))\.so\.")
BENCHMARK = '#!/bin/sh\nexec "$(dirname "$(readlink -f "$0")")/{command}" bench {name} "$@"\n'


def output_of(*command: str | Path) -> str:
    """Empty if the program is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if run.returncode else run.stdout


def needed_libraries(program: Path) -> dict[str, Path]:
    listing = subprocess.check_output(["ldd", program], text=True)
    found = re.findall(r"^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", listing, re.MULTILINE)
    return {name: Path(path) for name, path in found if not EVERYWHERE.match(name)}


def licences_of(library: Path) -> tuple[str, list[Path]]:
    """The package that a library came from, and its licence files."""
    real = library.resolve()
    # With a merged /usr, dpkg may know the file by either of its two paths.
    if owner := output_of("dpkg-query", "-S", f"*{str(real).removeprefix('/usr')}"):
        package = owner.split(": ")[0]
        origin = output_of("dpkg-query", "-Wf", "${source:Package} ${source:Version}", package)
        notice = Path("/usr/share/doc", package.split(":")[0], "copyright")
        text = notice.read_text(errors="replace") if notice.exists() else ""
        cited = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text)
        return origin, [path for path in [notice, *map(Path, cited)] if path.exists()]
    origin = output_of("rpm", "-qf", "--queryformat", "%{SOURCERPM}", real)
    files = map(Path, output_of("rpm", "-qfL", real).splitlines())
    return origin, [path for path in files if path.is_file()]


def bundle(name: str, library: Path, prefix: Path) -> None:
    folder, notices = prefix / "lib/tutti/bundled", prefix / "share/doc/tutti/bundled" / name
    for path in folder, notices:
        path.mkdir(parents=True, exist_ok=True)
    shutil.copy(library, folder / name)
    origin, licences = licences_of(library)
    for licence in licences:
        shutil.copy(licence, notices)
    (notices / "ORIGIN").write_text(f"An unchanged copy, from {origin or library}.\n")
    if not licences:
        print(f"warning: found no licence for {library}; don't pass this wheel on", file=sys.stderr)


def replace_link(link: Path, prefix: Path) -> None:
    target = link.resolve()
    link.unlink()
    if target == prefix / "bin/tutti":  # a copy would look for its library in the wrong place
        command = os.path.relpath(target, link.parent)
        link.write_text(BENCHMARK.format(command=command, name=link.name.removesuffix("_perf")))
        link.chmod(0o755)
    elif target.exists():
        shutil.copy(target, link)
    else:
        print(f"warning: {link} leads nowhere, and is left out", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("program", type=Path, help="the command in its build folder, where it runs")
    parser.add_argument("magic", type=Path, help="the database of the libmagic that it links")
    options = parser.parse_args()
    prefix = options.prefix.resolve()
    for name, library in needed_libraries(options.program).items():
        bundle(name, library, prefix)
    bundle("magic.mgc", options.magic, prefix)
    for link in [path for path in prefix.rglob("*") if path.is_symlink()]:
        replace_link(link, prefix)


if __name__ == "__main__":
    main()
