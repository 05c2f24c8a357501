"""What the tests of doctor, topo and explain share."""

import json
import subprocess
from pathlib import Path

from support import DOUBLE, TUTTI, FolderTest, JsonReport, library

DRIVER = DOUBLE / "machine"
DATA = Path(__file__).parent / "data"


def data(name):
    return (DATA / name).read_text()


def environment(**variables):
    """Nothing of the caller's. A preloaded library comes before the sanitizer's runtime."""
    base = {"PATH": "/nonexistent", "ASAN_OPTIONS": "verify_asan_link_order=0"}
    return {k: str(v) for k, v in (base | variables).items()}


def tutti(*arguments, text=b"", **variables):
    return subprocess.run(
        [TUTTI, *map(str, arguments)],
        input=text.encode() if isinstance(text, str) else text,
        env=environment(**variables),
        capture_output=True,
        timeout=60,
        check=False,
    )


class Report(JsonReport):
    """Runs the command with --json."""

    def __init__(self, *arguments, **options):
        done = tutti(*arguments, "--json", **options)
        assert done.returncode in (0, 1) and not done.stderr, done.stderr.decode()
        super().__init__(done.stdout)
        assert done.returncode == ("fail" in self.alarms.values())


def explain(text, *flags):
    return Report("explain", "-", *flags, text=text)


def nccl(folder, version, *functions):
    """A libnccl.so.2 whose ncclGetUniqueId() says which file it is."""
    source = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        static const char banner[] = "NCCL version {version}+cuda12.4";
        const char *ncclGetUniqueId(void) {{
            Dl_info info; dladdr(banner, &info); return info.dli_fname;
        }}
    """ + "".join(f"void {name}(void) {{}}" for name in functions)
    return library(folder / "libnccl.so.2", source)


class Test(FolderTest):
    def assert_refused(self, done, words):
        self.assertEqual((done.returncode, done.stdout), (2, b""))
        self.assertIn(words, done.stderr.decode())


def snapshot(*changes):
    """The healthy machine of data/snapshot-v1.json. A change maps "a.0.b" or "a.*.b" to a value,
    or to None to forget that fact. A path in capitals is a variable."""
    facts = json.loads(data("snapshot-v1.json"))
    for path, value in (item for change in changes for item in change.items()):
        if path.isupper():
            variable = {"name": path, "source": "the environment", "value": value}
            others = [v for v in facts["settings"]["variables"] if v["name"] != path]
            facts["settings"]["variables"] = [*others, variable]
        else:
            assign(facts, path.split("."), value)
    return json.dumps(facts, indent=1)


def assign(parent, path, value):
    keys = [path[0]]
    if isinstance(parent, list):
        keys = range(len(parent)) if path[0] == "*" else [int(path[0])]
    for key in keys:
        if path[1:]:
            assign(parent[key], path[1:], value)
        elif value is None:
            del parent[key]
        else:
            parent[key] = value


def judge(*changes, flags=()):
    return Report("doctor", "-", *flags, text=snapshot(*changes))


def each_line(text, form):
    return "".join(form.format(line) + "\n" for line in text.splitlines())


# What happens to text on its way to us.
PASTES = {
    "mpirun": lambda t: each_line(t, "[1,12]<stdout>:{}"),
    "srun": lambda t: each_line(t, " 3: {}"),
    "torchrun": lambda t: each_line(t, "[rank3]:{}"),
    "pdsh": lambda t: each_line(t, "gpu-07: {}"),
    "timestamps": lambda t: each_line(t, "2026-01-02T03:04:05.678Z {}"),
    "quoted": lambda t: each_line(t, "> {}"),
    "colours": lambda t: each_line(t, "\x1b[36m(Worker pid=7)\x1b[0m \x1b[1m{}\x1b[m\x1b[K"),
    "CRLF": lambda t: t.replace("\n", "\r\n"),
    "CR": lambda t: t.replace("\n", "\r"),
    "double spaced": lambda t: t.replace("\n", "\n\n"),
    "BOM": lambda t: t.encode("utf-8-sig"),
    "UTF-16": lambda t: t.encode("utf-16"),
    "UTF-16 without a BOM": lambda t: t.encode("utf-16-be"),
    "spaces": lambda t: t.expandtabs(),
    "collapsed": lambda t: "\n".join(" ".join(line.split()) for line in t.split("\n")),
    "no-break spaces": lambda t: t.replace(" ", "\u00a0"),
    "prose": lambda t: (
        f"你好，请看：\n```console\nme@gpu:~$ cat out\n{t}me@gpu:~$\n```\nDanke schön!"
    ),
}
