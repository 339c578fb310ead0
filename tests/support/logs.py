"""Small logs of the other radios, written from their formats' descriptions."""

import struct

import numpy as np

VALUES = np.random.default_rng(0).integers(-100, 100, (40, 64, 2))  # packets, tones, two parts


def atheros(order="<"):
    """One antenna and 56 tones, each as ten bits of imaginary and ten of real part."""
    records = []
    for index, packet in enumerate(VALUES[:, :56]):
        bits = sum((int(v) & 1023) << 10 * place for place, v in enumerate(packet[:, ::-1].flat))
        csi = bits.to_bytes(140, "little")
        fields = (10_000 * index, len(csi), 2437, 0, 0, 0, 0, 56, 1, 1, 0, 0, 0, 0, 0)
        body = struct.pack(order + "QHH11BH", *fields) + csi
        records.append(struct.pack(order + "H", len(body)) + body)
    return b"".join(records)


def nexmon(chip=0x0065):
    """A pcap file of a Raspberry Pi's 20 MHz frames, each tone as two 16-bit parts."""
    records = [struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)]
    for index, packet in enumerate(VALUES):
        header = b"\x11" * 4 + bytes(6) + struct.pack("<4H", index, 0, 0x1006, chip)
        frame = b"\xff" * 6 + b"NEXMON" + bytes(30) + header + packet.astype("<i2").tobytes()
        records.append(struct.pack("<4I", 0, 10_000 * index, len(frame), len(frame)) + frame)
    return b"".join(records)


def esp32(values=VALUES):
    """Each tone as its imaginary and then its real part."""
    lines = ["type,role,mac,rssi", "I (312) wifi: connected"]
    for index, packet in enumerate(values):
        fields = ["CSI_DATA", "AP", "AA:BB:CC:DD:EE:FF", -60, *[0] * 14, 10_000 * index, 0, 0, 0]
        numbers = " ".join(map(str, packet[:, ::-1].flat))
        lines.append(",".join(map(str, [*fields, 0, 1.5, 128, f"[{numbers} ]"])))
    return "\n".join(lines).encode() + b"\n"
