"""Snapshots with only the facts that a plan depends on."""

import json

from diagnosis import Report

GPUS = {
    "K80": "3.7",
    "M60": "5.2",
    "P100": "6.0",
    "V100": "7.0",
    "T4": "7.5",
    "A100": "8.0",
    "H100": "9.0",
    "B200": "10.0",
    "B300": "10.3",
    "Z900": "15.0",
}
SYSTEMS = {
    "ubuntu24": ("ubuntu", "debian", "24.04", "2.39"),
    "ubuntu22": ("ubuntu", "debian", "22.04", "2.35"),
    "debian12": ("debian", "", "12", "2.36"),
    "rocky9": ("rocky", "rhel centos fedora", "9.4", "2.34"),
    "centos7": ("centos", "rhel fedora", "7", "2.17"),
}


def machine(description, **sections):
    """ "535.54.03 A100 H100 ubuntu22": any of a driver, GPUs and a system."""
    words = description.split()
    name = next((word for word in words if word in SYSTEMS), "ubuntu24")
    keys = ("distribution_id", "distribution_like", "distribution_version", "glibc")
    system = dict(zip(keys, SYSTEMS[name])) | {"distribution": name, "arch": "x86_64"}
    nvml = {"gpus": [{"model": word, "capability": GPUS[word]} for word in words if word in GPUS]}
    nvml |= {"driver": word for word in words if word[0].isdigit()}
    facts = {"format": "tutti-snapshot", "version": 1, "system": system, "nvml": nvml}
    for key, section in sections.items():
        facts[key] = facts.get(key, {}) | section
    return json.dumps(facts)


def pytorch(cuda, nccl, nvshmem=None):
    program = {"name": "PyTorch", "version": "2.9", "cuda": cuda, "nccl_wanted": nccl}
    return {"list": [program | {"nvshmem_wanted": nvshmem}]}


def plan(facts, flags=""):
    return Report("setup", "-", *(flags.split() if isinstance(flags, str) else flags), text=facts)


def versions(chosen):
    return " ".join(chosen.get(key, "none") for key in ("cuda", "nccl", "nvshmem"))
