import gzip

import pytest

from hyperset_core.errors import InputError

EXPECTED = [({"a", "é"}, {"7"}), ({"007", "NA"}, {"x", "y"})]


@pytest.fixture
def read(reader):
    def read_pairs(name, content, encoding="utf-8-sig", separator=None):
        graph = reader({"encoding": encoding, "separator": separator}, pairs=(name, content))
        return graph, reader.summary

    return read_pairs


def decode_pairs(graph):
    lefts, rights = graph.node_names
    return [
        ({lefts[n] for n in left}, {rights[n] for n in right})
        for left, right in zip(*graph.pairs.sides, strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "left,right\na|é,7\n007|NA,x|y\n"),
        ("a.CSV", "\ufeff Left ;RIGHT\r\n a | é ;7\r\n;\r\n\r\n007|NA|;x|y"),
        ("a.csv", 'Dishes, 2026\n\nnote,right,left,\n"a, b",7,a|e\u0301,\n,x|y,"007|NA"\n'),
        ("a.csv", "left,right\na|é,7\nleft,right\n007|NA,x|y\n"),
        ("a.csv", """left,right\n"['a', 'é']",[7]\n"['007', 'NA']","[""x"", ""y""]"\n"""),
        ("a.csv", "left,right\na|é,7.0\n007|NA,x|y\n"),
        ("a.csv", """left,right\n['a' 'é'],"(7,)"\n"{'007', 'NA'}",['x' 'y']\n"""),
        ("a.csv", 'left,right\n"{a,é}",{7}\n"{007,NA}","{x,""y""}"\n'),
        ("a.csv", "left;right\n[a, é];[7]\n[007, NA];[x, y]\n"),
        (
            "a.json",
            '[{"left": ["a", "é"], "right": [7]},\n{"left": ["007", "NA"], "right": ["x", "y"]}]',
        ),
        ("a.tsv", "left\tright\ra|é\t7\r007|NA\tx|y\r"),
        ("a.csv.gz", gzip.compress("left,right\na|é,7\n007|NA,x|y\n".encode())),
        (
            "a.jsonl",
            '{"left": [" a", "e\\u0301"], "right": [7]}\n\n'
            '{"left": ["007", "NA"], "right": ["x", "y"], "note": 1, "id": null}\n',
        ),
    ],
)
def test_file_formats_give_the_same_pairs(read, name, content):
    assert decode_pairs(read(name, content)[0]) == EXPECTED


def test_summary_counts_merged_and_skipped_records(read):
    graph, summary = read(
        "a.csv", "id,left,right,time\np1,a|b|a,a,2019\np2,b|a,a,\np3,lost,,\n,c,d,\n"
    )
    assert decode_pairs(graph) == [({"a", "b"}, {"a"}), ({"a", "b"}, {"a"}), ({"c"}, {"d"})]
    assert graph.node_names == (["a", "b", "c"], ["a", "d"])
    assert (graph.ids, graph.times) == (["p1", "p2", None], ["2019", None, None])
    assert vars(summary) == {
        "records": 4,
        "already_stored": 0,
        "replaced": 0,
        "repeated_members": 1,
        "updated_weights": 0,
        "one_sided": ["p3"],
    }


def test_separator_and_encoding_options_are_applied(read):
    content = "left,right\na;é,7\n007;NA,x;y\n".encode("cp1252")
    assert decode_pairs(read("a.csv", content, "cp1252", ";")[0]) == EXPECTED
    assert decode_pairs(read("a.csv", 'left,right\n"Li, B",x\n', separator="|")[0]) == [
        ({"Li, B"}, {"x"})
    ]
    assert decode_pairs(read("a.csv", 'left,right\n"a\nb",x\n', separator="\\n")[0]) == [
        ({"a", "b"}, {"x"})
    ]


VALID_LINE = '{"left": ["a"], "right": ["x"]}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", VALID_LINE + '{"left": ["a"', r"a.jsonl, line 2: Invalid JSON"),
        ("a.jsonl", VALID_LINE + '\n{"left": ["a"]}', r"line 3: right: Field required"),
        ("a.jsonl", '{"left": ["a", 1.5], "right": ["x"]}', r"line 1: left\[1\]: An id should"),
        ("a.jsonl", '{"left": [true], "right": ["x"]}', r"left\[0\]: An id should"),
        ("a.jsonl", '{"left": "a", "right": ["x"]}', r"left: Input should be a valid list"),
        ("a.jsonl", '{"left": ["\\u0000"], "right": ["x"]}', r"line 1: .* no NUL"),
        ("a.json", f'[{VALID_LINE}, {{"id": 1}}]', "record 2: left: Field required"),
        ("a.csv", "left,right\nH2 + O2,H2O\n", r"joined by ' \+ '"),
        ("a.csv", "left,right\n1 2 3,x\n", "joined by ' '"),
        ("a.xlsx", "left,right", "Cannot read .* as a workbook"),
        ("a.parquet", "left,right", "Cannot read .* as Parquet"),
        ("a.jsonl", "", "holds no pair"),
        (
            "a.csv",
            "cast,crew\na,b\n",
            "columns left and right .* have: cast, crew.*columns={'left': 'NAME'}",
        ),
        ("a.csv", "left,right,left\na,b,c\n", "line 1: two columns are named 'left'"),
        ("a.csv", 'left,right\n"a\nb|c",x\na,b,c\n', "line 4: the header has 2 columns"),
        ("a.csv", "left,right\na,b\nc\n", "line 3: the header has 2 columns"),
        ("a.csv", 'left,right\na,b\n"c,d\ne,f\n', "line 3: .* quotation marks"),
        ("a.csv", "left,right\na,x\na;b,y\n", "line 3: .* joined by ';'.*separator={'left': ';'}"),
        ("a.csv", "left,right\né,x\n".encode("cp1252"), "not UTF-8 .*encoding='cp1252'"),
        ("a.csv.gz", gzip.compress(b"left,right\na,b\n")[:-9], "Cannot read"),
        ("a.pdf", "", r"\.jsonl, \.csv"),
        pytest.param("a.csv", "left,right\nx," + "a|" * 10_001, "line 2: .* 10,000", id="large"),
    ],
)
def test_error_names_the_line_and_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_an_escaped_emoji_is_one_member(read):
    content = "left\tright\n['\\ud83d\\ude00', 'a']\t[\"\\ud83d\\ude00\"]\n"
    assert decode_pairs(read("a.tsv", content)[0]) == [({"😀", "a"}, {"😀"})]


def test_separator_suggestion_covers_each_column_and_shows_the_members(read):
    content = "left\tright\nKay, A.; Roe, B.\tNAD+ + H2O\nRoe, B.; Li, C.\tNADH + H+\n"
    with pytest.raises(InputError) as error_info:
        read("a.tsv", content)
    separators = {"left": ";", "right": " + "}
    for fragment in ("['Kay, A.', 'Roe, B.']", "['NAD+', 'H2O']", f"separator={separators}"):
        assert fragment in str(error_info.value)
    assert decode_pairs(read("a.tsv", content, separator=separators)[0])[1] == (
        {"Roe, B.", "Li, C."},
        {"NADH", "H+"},
    )


def test_labels_and_weights_are_read_and_unused_columns_reported(reader):
    head = "left,right,Label,weight,by\na,x,1,2.5,me\na,y,no,,me\nb,y,,3,\n"
    graph = reader(pairs=head)
    assert (graph.labels.tolist(), graph.weights.tolist()) == ([True, False, True], [2.5, 1, 3])
    assert reader.notes.endswith("not used: by.")
    for row, message in (
        ("c,x,2,1,", "label is '2'"),
        ("c,x,1,-1,", "weight is -1"),
    ):
        with pytest.raises(InputError, match=f"line 5: .*{message}"):
            reader(pairs=head + row)


@pytest.mark.parametrize(
    "cell",
    [
        "['a', None, 'b']",
        "['a', nan, 'b']",
        "[a;b]",
        "frozenset({'a', 'b'})",
        "array(['a', 'b'], dtype=object)",
    ],
)
def test_list_syntaxes_give_the_same_members(read, cell):
    content = f"left\tright\n{cell}\t{{x|y}}\ncharacter(0)\t{{z}}\n"
    assert decode_pairs(read("a.tsv", content)[0]) == [({"a", "b"}, {"x|y"})]


def test_non_matches_under_another_name_are_not_stored_as_matches(reader):
    content = "left,right,is_match,time\na,x,1,1700000000000000000\na,y,0,1700000001000000000\n"
    content += "b,y,1,1700000002000000000"
    with pytest.raises(InputError, match=r"line 3: .*columns={'label': 'is_match'}"):
        reader(pairs=content)
    assert reader({"columns": {"label": "is_match"}}, pairs=content).labels.tolist() == [1, 0, 1]
