"""webdataset, with no shuffling and no decoding."""

import webdataset


async def tar(setting, tally):
    paths = sorted(map(str, setting.folder.iterdir()))
    tally.add_all(webdataset.WebDataset(paths, shardshuffle=False), setting.batch)
