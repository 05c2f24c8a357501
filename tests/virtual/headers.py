"""Reads the functions of NVIDIA's headers, and the rows of the tables in src/virtual."""

import os
import re
import subprocess
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "src"
CC = os.environ["TEST_CC"]
DEVICE_NAME = r"(?<!unsigned )\bint ?\*? ?(\w*[dD]evice|ordinal|dev|device_arr)\b"
DEVICE_TYPES = {
    "CUdevice",
    "CUcontext",
    "CUmemLocation_st",
    "cudaMemLocation",
    "cudaDeviceProp",
    "CUarrayMapInfo",
}


def preprocess(text, *flags):
    command = [CC, "-E", "-P", "-x", "c", *flags, "-"]
    text = subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
    return re.sub(r"\s+", " ", re.sub(r"__attribute__ ?\(\((?:[^()]|\([^()]*\))*\)\)", "", text))


def read_table(header, *lists):
    """{name: (handler, {position: (kind, position of its count or None)})}"""
    calls = " ".join(f"{name}(X)" for name in lists)
    text = f'#include "virtual/{header}"\n#define X(name, ...) ROW name __VA_ARGS__\n{calls}'
    rows = {}
    for name, handler, rest in re.findall(
        r"(\w+) (\w+)(.*?)(?:ROW |$)", preprocess(text, f"-I{SOURCE}").partition("ROW ")[2]
    ):
        rules = re.findall(r"\[(\d)\] = \{VIRTUAL_(\w+)(?:, true, (\d))?\}", rest)
        rows[name] = (
            handler,
            {int(at): (kind, int(count) if count else None) for at, kind, count in rules},
        )
    return rows


class Header:
    """`functions` maps each name to the texts of its parameters."""

    def __init__(self, name, folders, *flags):
        self.text = preprocess(f"#include <{name}>", *(f"-I{path}" for path in folders), *flags)
        pattern = r"\b((?:cu|cuda|nvml)[A-Z]\w*) ?\(((?:[^()]|\([^()]*\))*)\) ?;"
        self.functions = {
            name: [part.strip() for part in re.sub(r"\([^()]*\)", "", parameters).split(",")]
            for name, parameters in re.findall(pattern, self.text)
        }
        self.types = self.read_types()
        self.device_types = self.find_device_types()

    def read_types(self):
        """What each structure holds, and what each typedef stands for."""
        types = {}
        for start in re.finditer(r"(?:struct|union) (\w+)? ?\{", self.text):
            depth, end = 1, start.end()
            while depth:
                depth += {"{": 1, "}": -1}.get(self.text[end], 0)
                end += 1
            is_typedef = self.text[: start.start()].endswith("typedef ")
            alias = re.match(r" ?(\w+) ?;", self.text[end : end + 99]) if is_typedef else None
            for name in filter(None, [start[1], alias and alias[1]]):
                types[name] = "{" + self.text[start.end() : end] + (start[1] or "")
        for meaning, name in re.findall(r"typedef (?:struct |union )?(\w+) (\w+) ?;", self.text):
            types.setdefault(name, types.get(meaning, meaning))
        return types

    def find_device_types(self):
        found = DEVICE_TYPES | {
            name for name, body in self.types.items() if re.search(DEVICE_NAME, body)
        }
        words = {name: set(re.findall(r"\w+", body)) for name, body in self.types.items()}
        while more := {name for name in words if words[name] & found} - found:
            found |= more
        return found

    def holds_device(self, parameter):
        words = set(re.findall(r"\w+", parameter))
        return bool(words & self.device_types or re.search(DEVICE_NAME, parameter))

    def is_structure_by_value(self, parameter):
        words = re.findall(r"\w+", parameter)[:-1]
        return "*" not in parameter and any(self.types.get(word, "")[:1] == "{" for word in words)
