"""Small logs of the other radios, written from their formats' descriptions."""

import struct

import numpy as np

VALUES = np.random.default_rng(0).integers(-100, 100, (40, 64, 2))  # packets, tones, two parts
ONE_CHAIN = VALUES[:, :56, None, None]
SENDER = "aa:bb:cc:dd:ee:ff"
TONES = np.r_[0:32, -32:0]  # as an FFT orders them


def atheros(order="<", values=ONE_CHAIN):
    """Write (packets, 56 tones, antennas, streams, 2): antennas run fastest, in ten bits a part."""
    records, (antennas, streams) = [], values.shape[2:4]
    for index, packet in enumerate(values):
        parts = packet.swapaxes(1, 2)[..., ::-1]
        bits = sum((int(part) & 1023) << 10 * place for place, part in enumerate(parts.flat))
        csi = bits.to_bytes(140 * antennas * streams, "little")
        fields = (10_000 * index, len(csi), 2437, 0, 0, 0, 0, 56, antennas, streams, 0, 0, 0, 0, 0)
        body = struct.pack(order + "QHH11BH", *fields) + csi
        records.append(struct.pack(order + "H", len(body)) + body)
    return b"".join(records)


def datagram(bins, sequence, core=0, chip=0x0065, sender=SENDER, extra=b""):
    """A Raspberry Pi's, with each of `bins` (bins, 2) as two 16-bit parts."""
    header = b"\x11" * 4 + bytes.fromhex(sender.replace(":", ""))
    return header + struct.pack("<4H", sequence, core, 0x1006, chip) + extra + _int16(bins)


def pcap(timed_datagrams, link_type=1, padding=0):
    records = [struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, link_type)]
    link = {1: b"\xff" * 6 + b"NEXMON\x08\0", 113: bytes(16), 276: bytes(20)}[link_type]
    for microseconds, payload in timed_datagrams:
        udp = struct.pack(">4H", 5500, 5500, 8 + len(payload), 0)
        frame = link + b"\x45" + bytes(19) + udp + payload + bytes(padding)
        sizes = len(frame), len(frame)
        records.append(struct.pack("<4I", *divmod(microseconds, 10**6), *sizes) + frame)
    return b"".join(records)


def nexmon(values=VALUES, link_type=1, padding=0, **header):
    datagrams = [(10_000 * i, datagram(bins, i, **header)) for i, bins in enumerate(values)]
    return pcap(datagrams, link_type, padding)


def esp32_row(packet, tick, columns=26, sender=SENDER, channel=0):
    """Each tone as its imaginary and then its real part."""
    numbers = list(map(str, packet[:, ::-1].flat))
    if columns == 26:
        fields = ["AP", sender, -60, *[0] * 12, channel, 0, tick, 0, 0, 0, 0, 1.5, 128]
        return ",".join(map(str, ["CSI_DATA", *fields, f"[{' '.join(numbers)} ]\n"])).encode()
    tick = (tick + 2**31) % 2**32 - 2**31  # Espressif prints it signed
    middle = {
        15: [7, sender, -60, *[0] * 4, channel, tick, 0, 0],
        25: [7, sender, -60, *[0] * 12, channel, 0, tick, 0, 0, 0],
        30: [7, 0, 0, "none", sender, -60, *[0] * 12, channel, 0, tick, *[0] * 5],
    }[columns]
    fields = ["CSI_DATA", *middle, len(numbers), 0, f'"[{",".join(numbers)}]"\n']
    return ",".join(map(str, fields)).encode()


def esp32(values=VALUES, columns=26, start=0):
    rows = [esp32_row(packet, start + 10_000 * i, columns) for i, packet in enumerate(values)]
    return b"".join([b"type,role,mac,rssi\nI (312) wifi: connected\n", *rows])


def feitcsi(values):
    """Write (packets, 56 tones, antennas, streams, 2)."""
    records = []
    for index, packet in enumerate(values):
        header, csi = bytearray(272), _int16(packet.transpose(1, 2, 0, 3))
        struct.pack_into("<I", header, 0, len(csi))
        struct.pack_into("<BB4xI", header, 46, *packet.shape[1:3], len(packet))
        struct.pack_into("<II", header, 88, 10_000 * index, 2 << 8)
        records.append(bytes(header) + csi)
    return b"".join(records)


def bins_of(capture):
    """Spread a planted capture's first antenna over an FFT's 64 bins, as (packets, 64, 2)."""
    csi = capture.csi[:, np.rint(np.interp(TONES, [-32, 32], [0, 29])).astype(int), 0, 0]
    return np.rint(np.stack([csi.real, csi.imag], axis=-1)).astype(int)


def _int16(values):
    return np.ascontiguousarray(values, "<i2").tobytes()
