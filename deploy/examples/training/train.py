"""A small data-parallel training run that survives resizes.

At each resize torchrun ends every worker and starts it again with a new world size. So all that a
script needs is to save often, to save atomically, and to begin by loading what was saved.
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, required=True, help="on a shared volume")
    parser.add_argument("--checkpoint-every", type=int, default=500, metavar="STEPS")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--batch", type=int, default=8192, help="samples for each worker")
    parser.add_argument("--width", type=int, default=4096)
    return parser.parse_args()


def join_group():
    if not torch.cuda.is_available():
        distributed.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    distributed.init_process_group("nccl")
    return device


def save(path, state):
    # A resize can end the process in the middle of the write.
    draft = path.with_suffix(".partial")
    torch.save(state, draft)
    draft.replace(path)


def main():
    arguments = parse_arguments()
    device = join_group()
    rank, workers = distributed.get_rank(), distributed.get_world_size()

    width = arguments.width
    model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    done = 0
    if arguments.checkpoint.exists():
        state = torch.load(arguments.checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    replica = DistributedDataParallel(model)
    if rank == 0:
        print(f"starting after step {done} with {workers} workers", flush=True)

    for step in range(done + 1, arguments.steps + 1):
        torch.manual_seed(step * 1024 + rank)
        inputs = torch.randn(arguments.batch, width, device=device)
        loss = nn.functional.mse_loss(replica(inputs), inputs[:, :1] * 3)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % arguments.checkpoint_every == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            save(arguments.checkpoint, state)
            print(f"saved step {step} with {workers} workers, loss {loss.item():.4f}", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
