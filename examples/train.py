"""Train a small network to tell which photograph a patch was cut from.

It is an ordinary PyTorch loop, but for one line. With `ss.prefetch` around the loader, loading and
uploading overlap the steps. So does writing a checkpoint, from which a later run goes on.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from skimage import data
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

import streamsched as ss

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
SIDE = 32

Batch = dict[str, Tensor]


class Patches(Dataset[Batch]):
    def __init__(self, count: int) -> None:
        self.count = count
        self.images = [torch.from_numpy(getattr(data, name)()) for name in PHOTOGRAPHS]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Batch:
        label = index % len(self.images)
        image = self.images[label]
        top, left = (int(torch.randint(side - SIDE, ())) for side in image.shape[:2])
        patch = image[top : top + SIDE, left : left + SIDE].permute(2, 0, 1)
        return {"image": patch / 127.5 - 1, "label": torch.tensor(label)}


def save(state: dict[str, Any], path: Path) -> None:
    """A crash leaves the last checkpoint whole."""
    torch.save(state, partial := path.with_name(path.name + ".partial"))
    partial.replace(path)


def train(
    device: torch.device, epochs: int = 3, prefetch: bool = True, checkpoint: Path | None = None
) -> list[float]:
    torch.manual_seed(0)
    loader = DataLoader(
        Patches(640), batch_size=32, shuffle=True, num_workers=2, pin_memory=device.type != "cpu"
    )
    layers = nn.Conv2d(3, 16, 5, stride=2), nn.ReLU(), nn.AvgPool2d(14), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(16, len(PHOTOGRAPHS))).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    losses, done = [], 0
    if checkpoint is not None and checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["adam"])
        torch.set_rng_state(state["random"])
        done = state["epoch"]
    batches = ss.prefetch(loader, device) if prefetch else loader
    with ss.Scheduler(device) as sched:  # Closing waits for the last checkpoint.
        for epoch in range(done + 1, epochs + 1):
            for batch in batches:
                if not prefetch:
                    batch = {key: value.to(device) for key, value in batch.items()}
                loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            print(f"epoch {epoch}: mean loss {sum(losses[-len(loader) :]) / len(loader):.4f}")
            if checkpoint is not None:
                state = {
                    "epoch": epoch,
                    "model": model.state_dict(),
                    "adam": optimizer.state_dict(),
                    "random": torch.get_rng_state(),
                }
                saved = sched.to_host(state, as_tensors=True)
                sched.run_on_host(save, saved, checkpoint, uses=[checkpoint])
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--no-prefetch", action="store_true", help="move each batch by hand")
    parser.add_argument("--checkpoint", type=Path, metavar="FILE")
    options = parser.parse_args()
    train(torch.device(options.device), options.epochs, not options.no_prefetch, options.checkpoint)
