"""Writers of the binary formats, which share no code with the readers."""

import io
import struct
import tarfile

from fastcrc.crc32 import iscsi

MAGIC = struct.pack("<I", 0xCED7230A)


def masked_crc(data):
    crc = iscsi(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def tfrecord_header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def tfrecord(payloads):
    return b"".join(tfrecord_header(len(each)) + each + masked_crc(each) for each in payloads)


def recordio_part(data, flag=0, padding=b"\0"):
    return MAGIC + struct.pack("<I", flag << 29 | len(data)) + data + padding * (-len(data) % 4)


def sagemaker(payloads):
    return b"".join(map(recordio_part, payloads))


def mxnet(payloads):
    stored = []
    for payload in payloads:
        cuts = [at for at in range(0, len(payload), 4) if payload.startswith(MAGIC, at)]
        lows, highs = [0, *(at + 4 for at in cuts)], [*cuts, len(payload)]
        flags = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
        for low, high, flag in zip(lows, highs, flags, strict=True):
            stored.append(recordio_part(payload[low:high], flag))
    return b"".join(stored)


END_MARKER = bytes(1024)


def member(name, data=b"", dialect=tarfile.USTAR_FORMAT, **attributes):
    info = tarfile.TarInfo(name)
    for key, value in {"size": len(data), **attributes}.items():
        setattr(info, key, value)
    return info.tobuf(dialect, "utf-8") + data + bytes(-len(data) % 512)


def patched(stored, at, value, *, signed=False):
    """With other bytes in its first header, and the checksum to match."""
    header = bytearray(stored[:512])
    header[at : at + len(value)] = value
    header[148:156] = b" " * 8
    header[148:155] = b"%06o\0" % sum(struct.unpack("512b" if signed else "512B", header))
    return bytes(header) + stored[512:]


def members_of(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
        return [(each.name, opened.extractfile(each).read()) for each in opened]
