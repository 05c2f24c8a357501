"""One all-reduce through torch.distributed. The argument is the number of GPUs.

`tutti verify` reads the lines "library: PATH", "device: NAME UUID", "using: TEXT" and "ok".
"""

import os
import sys

import torch
import torch.distributed as dist


def say(line: str) -> None:
    os.write(1, f"{line}\n".encode())  # in one piece, since the library prints too


def start(gpus: int) -> str:
    """Returns the device."""
    if not gpus:
        backend = "tutti" if "tutti" in getattr(dist.Backend, "backend_list", []) else "gloo"
        say("calling init_process_group")
        dist.init_process_group(backend)
        return "cpu"
    if not torch.version.cuda:
        sys.exit(f"error: PyTorch {torch.__version__} is built without CUDA, so it can use no GPU")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    with open("/proc/self/maps") as maps:
        for path in {line.split(None, 5)[5].strip() for line in maps if "/libnccl.so" in line}:
            say(f"library: {path}")
    say("calling init_process_group")
    dist.init_process_group("nccl")
    return "cuda"


def main() -> None:
    device = start(int(sys.argv[1]))
    say(f"using: PyTorch {torch.__version__} with the backend {dist.get_backend()}")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    pattern = torch.arange(1 << 18, device=device) % 251 + 1.0
    tensor = pattern * (rank + 1)
    if tensor.is_cuda:
        gpu = torch.cuda.get_device_properties(tensor.device)
        say(f"device: {tensor.device} {getattr(gpu, 'uuid', tensor.device)}")  # from PyTorch 2.5 on
    say("calling all_reduce")
    dist.all_reduce(tensor)
    if not torch.equal(tensor, pattern * (ranks * (ranks + 1) // 2)):
        sys.exit("error: the result: it has wrong values")
    say("calling destroy_process_group")
    dist.destroy_process_group()
    say("ok")


main()
