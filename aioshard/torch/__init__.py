"""Data sets for PyTorch's `DataLoader`. Each worker of each rank reads its own share."""

from aioshard.errors import MissingExtraError, missing_extra

try:
    from aioshard.torch.checkpoints import states
    from aioshard.torch.datasets import MixDataset, ShardDataset
    from aioshard.torch.table import TableDataset
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "torch":
        raise
    raise MissingExtraError(missing_extra("torch").reason) from error

__all__ = ["MixDataset", "ShardDataset", "TableDataset", "states"]
