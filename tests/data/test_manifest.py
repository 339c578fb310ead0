import pytest

from psan_flwr.data.manifest import manifest_catalog
from psan_flwr.errors import DataError

CLEAN = "path,receiver,label\na/1.dat,küche,1\na/2.dat,küche,NA\nb/1.dat,007,\n"
ROWS = [("küche", "a/1.dat", "1"), ("küche", "a/2.dat", "NA"), ("007", "b/1.dat", None)]


def catalog(folder, text):
    (folder / "manifest.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return manifest_catalog(folder)


def rows(found):
    return [(name, r.name, r.label) for name, each in found.receivers.items() for r in each]


SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "header case": CLEAN.replace("path,receiver,label", "Path,RECEIVER,Label"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n "),
    "backslashes": CLEAN.replace("a/", ".\\a\\"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "sorted with its header": CLEAN.replace("path,receiver,label\n", "") + "path,receiver,label\n",
    "a title": "Exported,2026-03-01\n" + CLEAN,
    "a line break in a note": CLEAN.replace("label\n", "label,notes\n").replace(
        ",1\n", ',1,"a,\nb"\n'
    ),
    "more columns": CLEAN.replace("label\n", "label,notes\n").replace(",1\n", ',1,"a, b"\n'),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_spreadsheets_manifest_reads_as_a_clean_one(way, tmp_path):
    assert rows(catalog(tmp_path, SAVED[way])) == ROWS


def test_a_row_twice_counts_once(tmp_path):
    found = catalog(tmp_path, CLEAN + "./a/1.dat,küche,1\n")
    assert rows(found) == ROWS
    assert found.skipped == {"manifest.csv, line 5": "repeats line 2"}


def test_an_instance_ties_captures_together(tmp_path):
    found = catalog(tmp_path, "path,receiver,label,instance\n1.dat,a,x,take1\n2.dat,b,x,take1\n")
    assert found.receivers["a"][0].instance == found.receivers["b"][0].instance


REFUSED = {
    "lines 2 and 5 disagree about a/1.dat": CLEAN + "a/1.dat,küche,2\n",
    "'NA' on line 3 and 'na' on line 5": CLEAN + "a/3.dat,küche,na\n",
    "line 5: the receiver is empty": CLEAN + "a/3.dat,,1\n",
    "line 5: the cells don't fit": CLEAN + "a/3.dat,küche,up, down\n",
    "line 2: the cells don't fit": CLEAN.replace("label\n", "label,notes\n").replace(
        ",1\n", ',1,"a\n'
    ),
    "needs a header": CLEAN.replace("label", "class"),
    "lists no captures": "path,receiver,label\n",
    "Save it as 'CSV UTF-8'": CLEAN.encode("cp1252"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_manifest_is_named_with_the_cause(cause, tmp_path):
    with pytest.raises(DataError, match=f"manifest.csv.*{cause}"):
        catalog(tmp_path, REFUSED[cause])


@pytest.mark.parametrize("name", ["packet_rate", "Packet Rate", "packet-rate", "PacketRate"])
def test_the_packet_rate_column_is_found_in_any_usual_spelling(name, tmp_path):
    found = catalog(tmp_path, f"path,receiver,label,{name}\n1.npy,a,x,62.5\n")
    assert found.receivers["a"][0].packet_rate == 62.5
    assert found.columns == []
