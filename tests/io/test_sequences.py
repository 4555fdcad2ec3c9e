import pytest

from eigenfold_plugin import InputError, sources


def parsed(path, content):
    path.write_bytes(content.encode())
    return {name: parse().topology.sequences for name, parse in sources.targets(path).items()}


@pytest.mark.parametrize(
    "content",
    [
        "name,seqres\na,MKVLA\nb,GHIK:WWYY\n",
        '\ufeff"Name";"SEQRES";\r\n"a";"mkvla ";\r\n;;\r\n"b";"GHIK:\nWWYY";\r\n',
        "My targets, 2027\n\nnote\tSequence\tID\nx, y\tMKVLA\ta\n\tGHIK:WWYY\tb",
        "sep=,\nname, seqres\na, MKVLA\nname, seqres\nb, GHIK:WWYY\n",
    ],
    ids=["clean", "excel", "titled", "joined"],
)
def test_a_table_as_a_spreadsheet_saves_it_gives_the_same(tmp_path, content):
    assert parsed(tmp_path / "a.csv", content) == {"a": ["MKVLA"], "b": ["GHIK", "WWYY"]}


def test_a_table_without_sequences_says_which_column_it_needs(tmp_path):
    with pytest.raises(InputError, match="seqres"):
        parsed(tmp_path / "a.csv", "name,letters\na,MKVLA\n")


@pytest.mark.parametrize(
    ("name", "content", "chains"),
    [
        ("a.a3m", ">ss_pred\nCCHHHHCC\n>q\nMKVL\nAGHW\n>hit\nMKaaV-AGHW\n\0", ["MKVLAGHW"]),
        ("a.a3m", "#4,4\t2,1\n>q\tr\nMKVLAGHW\n>hit\nMK--AGHW\n", ["MKVL", "MKVL", "AGHW"]),
        ("a.afa", ">q\nMK--VLAGHW\n>hit\nMKAAV-AGHW\n", ["MKVLAGHW"]),
        (
            "a.sto",
            "# STOCKHOLM 1.0\nq MK..VL\nhit MKaaV-\n#=GC RF xx..xx\n\nq AGHW\nhit AGHW\n//\n",
            ["MKVLAGHW"],
        ),
    ],
)
def test_an_alignment_gives_its_query_and_says_so(tmp_path, name, content, chains):
    assert parsed(tmp_path / name, content) == {"q": chains}
    assert "other rows" in sources.read(tmp_path / name).notices[0]
