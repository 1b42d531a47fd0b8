import ast
import json
from unittest.mock import Mock

import pytest

from evalfleet.connect import ledger_on
from evalfleet.running.launch import store_cases
from evalfleet_ledger import lifecycle
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.text import pack_json, unpack_json


@pytest.mark.parametrize(
    ("template", "row", "text"),
    [
        (" {{ q }}\r\n\n", {"q": " x "}, "  x \r\n\n"),
        ("{% if q %}\r\n  {{ q }}\n{% endif %}\n", {"q": "x"}, "\r\n  x\n\n"),
        ('{{ row["Best Answer"] }}', {"Best Answer": "x"}, "x"),
        ("{{ best_answer | upper }}", {"Best Answer": "x"}, "X"),
        ("{{ row.items | upper }} {{ d.values }}", {"items": "x", "d": {"values": 1}}, "X 1"),
        ("{{ range | upper }} {{ row['row'] }}", {"range": "x", "row": "y"}, "X y"),
        ("{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}", {"d": {"A": True}}, "A=true"),
        ("{% for i in range(2) %}{{ 'AB'[i] }}{{ c[i] }}{% endfor %}", {"c": ["x", "y"]}, "AxBy"),
        ("{{ q }}", {"q": ["é", None]}, '["é", null]'),
        ("{{ q | tojson }}", {"q": {"b": "<é", "a": None}}, '{"b": "<é", "a": null}'),
        ("x{% if h %}{{ h }}{% endif %}{{ h | default('!') }}", {"h": None}, "x!"),
        ("{{ h is none }} {{ h == none }} {{ g | default('-') }}", {"h": None}, "true true -"),
    ],
)
def test_rendering(cases, template, row, text):
    assert cases(prompt=template, target=..., data=json.dumps(row))[0].prompt == text


@pytest.mark.parametrize("template", ["{{ q }}", "{{ q | trim }}"])
@pytest.mark.parametrize(
    "cell", ["Explain {{ a }} and {# and {{ 6*7 }}", "<b>&", "a\0b\ud83d", "a\u2028b\x85c"]
)
def test_cells_reach_the_model_unchanged(cases, template, cell):
    [case] = cases(prompt=template, data=json.dumps({"q": cell, "a": 1}))
    assert case.prompt == cell
    assert unpack_json(pack_json(case.fields))["q"] == cell


@pytest.mark.parametrize(
    "template",
    [
        "{{ q }}",
        "{{ q | upper }}",
        "{{ 'x' ~ q }}",
        "{{ c | join }}",
        "{{ row.q | trim }}",
        "{{ c | string }}",
    ],
)
def test_a_null_never_becomes_the_word_none(cases, template):
    with pytest.raises(UsageError, match=r"d\.jsonl, line 1: .*holds a null"):
        cases(prompt=template, data='{"q": null, "c": [1, null], "a": 1}')


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ q.__class__ }}", "unsafe"),
        ("{{ q.upper }}", "is not text"),
        ("{{ 1 / (q | int) }}", "division by zero"),
        ("{{ row.values }}", "no column 'values'"),
        ("{{ range }}", "no column 'range'"),
        ("{{ qq | upper }}", "no column 'qq'. Did you mean 'q'"),
    ],
)
def test_templates_that_fail_on_a_row(cases, template, message):
    with pytest.raises(UsageError, match=rf"line 1: .*{message}.*For prompt: .*e\.yaml, line \d"):
        cases(prompt=template)


def test_a_missing_column_lists_the_columns(cases):
    with pytest.raises(UsageError, match=r"no column 'target'.*\['input', 'solution'\]"):
        cases(file="d.csv", data="input,solution\nx,1\n", prompt="{{ input }}", target="{{ target }}")


@pytest.mark.parametrize(
    "value", ["0", "-0.0", "2.50", "1e-7", "0.12345678901234567890123", "9" * 30, "false"]
)
@pytest.mark.parametrize("template", ["{{ a }}", "{{ a | default('') }}"])
def test_json_targets_keep_their_value(cases, template, value):
    assert cases(target=template, data=f'{{"q": "x", "a": {value}}}')[0].targets == [value]


@pytest.mark.parametrize("value", ['""', '" "', "[]", "null", "NaN"])
def test_blank_targets_are_refused(cases, value):
    with pytest.raises(UsageError, match=r"line 2: .*(blank|null).*For target"):
        cases(data=f'\n{{"q": "x", "a": {value}}}')


@pytest.mark.parametrize(
    ("target", "targets"),
    [
        ("{{ a }}", ["8", "9"]),
        ("{{ d.text }}", ["x", "y"]),
        ("{{ a | tojson }}", ["[8, 9]"]),
        (["{{ q }}", "{{ empty }}", "z"], ["x #### 7", "z"]),
        ("{{ q.split('#### ')[-1] }}", ["7"]),
    ],
)
def test_several_targets(cases, target, targets):
    row = {"q": "x #### 7", "a": [8, 9], "d": {"text": ["x", "y"]}, "empty": ""}
    assert cases(target=target, data=json.dumps(row))[0].targets == targets


def test_a_grader_can_refuse_a_target(cases):
    with pytest.raises(UsageError, match=r"d\.csv, line 3: grader 'number'"):
        cases(file="d.csv", data="q,a\nx,1\ny,Paris\n", graders=[{"type": "number"}])


def test_a_rubric_is_tried_on_every_row_before_any_call(cases):
    model = {"model": "j", "base_url": "http://127.0.0.1:9/v1"}
    data = '{"q": "x", "a": 1, "note": "n"}\n{"q": "y", "a": 1}'
    with pytest.raises(UsageError, match=r"line 2: .*no column 'note'.*For graders"):
        cases(data=data, graders=[{"type": "judge", "model": model, "rubric": "{{ note }}"}])


def test_messages(cases):
    turns = [{"role": "user", "content": "1+1?"}, {"role": "assistant", "content": "2"}]
    [case] = cases(prompt=..., system="Be brief.", messages=[*turns, {"role": "user", "content": "{{ q }}"}])
    system = {"role": "system", "content": "Be brief."}
    assert case.messages == [system, *turns, {"role": "user", "content": "Why?"}]
    with pytest.raises(UsageError, match="line 2: the message is blank"):
        cases(file="d.csv", data="q,a\n ,1\n")


def test_a_row_of_totals_is_no_question(cases):
    table = {"file": "d.csv", "data": "n,q,a\n1,x,4\nTotal,,4\n"}
    with pytest.raises(UsageError, match=r"line 3: the prompt's columns \['q'\] are blank"):
        cases(prompt="Q: {{ q }}", **table)
    assert cases(prompt="Q: {{ q | default('') }}", **table)[1].prompt == "Q: "


def test_ids_are_strings(cases):
    def ids(*values):
        data = "\n".join(json.dumps({"n": value, "q": "x", "a": 1}) for value in values)
        return [case.id for case in cases(dataset={"path": "d.jsonl", "id": "n"}, data=data)]

    assert ids(42, "42", 42.0, " 42", 0, "0071", "1.0") == ["42", "42", "42", "42", "0", "0071", "1.0"]
    for bad in ("", " ", None, [1], True, "x" * 501):
        with pytest.raises(UsageError, match="line 2: the id is"):
            ids(1, bad)


def test_default_ids_ignore_order_and_header_spelling(cases):
    first, second, again = cases(file="d.csv", data="q,a,topic\nx,1,t\ny,1,t\nx,1,t\n")
    moved = cases(file="d.csv", data="Topic, A ,Q\nt,1,y\nt,1,x\n")
    assert first.id == again.id != second.id
    assert [case.id for case in moved] == [second.id, first.id]
    assert len(bytes.fromhex(first.id)) == 8


def test_source_digest_follows_what_decides_the_cases(make):
    changes = [
        {},
        {"data": '{"q": "How?", "a": "4"}\n'},
        {"prompt": "{{ q }}!"},
        {"system": "s"},
        {"target": "{{ q }}"},
        {"graders": [{"type": "number"}]},
        *(
            {"dataset": {"path": "d.jsonl"} | key}
            for key in (
                {"id": "q"},
                {"limit": 1},
                {"encoding": "cp1252"},
                {"sample": 1},
                {"sample": 1, "seed": 1},
                {"ids": ["1"]},
            )
        ),
        *(
            {"few_shot": {"count": 1} | key}
            for key in ({}, {"count": 2}, {"seed": 0}, {"format": "text"}, {"answer": "x"})
        ),
        *({"prompt": "{{ q | lettered }}", "target": ..., "shuffle_seed": seed} for seed in (None, 0, 1)),
    ]
    assert len({make(**change).source_digest() for change in changes}) == len(changes)
    assert make().source_digest() == make(file="moved.jsonl", repetitions=3).source_digest()


def test_an_agent_is_not_given_credit_for_the_id_or_the_target(make, tmp_path):
    (tmp_path / "agent.py").write_text("async def solve(case, ctx):\n    return ''\n")
    keys = {"dataset": {"path": "d.jsonl", "id": "n"}, "target": "{{ q }} {{ a }}"}
    with_agent = make(agent="agent.py:solve", **keys)
    assert with_agent.plans[0].agent.not_input == ("a", "n")
    assert with_agent.source_digest() != make(**keys).source_digest()


def test_an_agents_code_is_parsed_once_for_its_files_and_its_columns(make, tmp_path, monkeypatch):
    code = "async def solve(case, ctx):\n    return open('hint.txt').read() + case.id\n"
    (tmp_path / "agent.py").write_text(code)
    (tmp_path / "hint.txt").write_text("Think.")
    monkeypatch.setattr(ast, "parse", parse := Mock(wraps=ast.parse))
    loaded = make(agent="agent.py:solve", dataset={"path": "d.jsonl", "id": "n"})
    assert [source.path for source in loaded.plans[0].agent.sources] == ["agent.py", "hint.txt"]
    assert loaded.unread_columns == ("a",)
    assert [call.args[0] for call in parse.call_args_list].count(code.encode()) == 1


@pytest.mark.parametrize("id_key", [{}, {"id": "q"}])
def test_a_sample_is_stable_and_nested(cases, id_key):
    lines = [json.dumps({"q": f"q{n}", "a": n}) for n in range(200)]

    def sample(size, lines=lines, **seed):
        dataset = {"path": "d.jsonl", "sample": size, **seed, **id_key}
        return {case.prompt for case in cases(dataset=dataset, data="\n".join(lines))}

    assert len(sample(20)) == 20
    assert sample(20) == sample(20, lines[::-1]) != sample(20, seed=1)
    assert sample(20) < sample(21) < sample(999) == {f"q{n}" for n in range(200)}
    if id_key:  # A release must not pick other cases for the same seed.
        assert sample(3) == {"q175", "q110", "q168"}


def test_listed_ids(cases):
    table = {"file": "d.csv", "data": "n,q,a\n007,x,1\n7,y,1\n8,z,1\n8,z,1\n"}
    assert [c.prompt for c in cases(text="dataset: {path: d.csv, id: n, ids: [007]}", **table)] == ["x"]
    with pytest.raises(UsageError, match=r"no row has the ids \['9'\]"):
        cases(dataset={"path": "d.csv", "id": "n", "ids": [7, 9]}, **table)
    twin = cases(**table)[-1].id
    for wanted in (twin, f"{twin}-2"):
        assert [c.id for c in cases(dataset={"path": "d.csv", "ids": [wanted]}, **table)] == [wanted]


def test_a_file_with_no_header_says_so(cases):
    with pytest.raises(UsageError, match=r"no header, name its columns in dataset\.columns"):
        cases(file="d.csv", data="x,1\ny,2\n")


def test_a_number_and_its_text_are_one_id_in_the_ledger(make, servers):
    data = '{"n": 42, "q": "x", "a": 1}\n\n{"n": "42", "q": "y", "a": 1}'
    with ledger_on(servers) as ledger:
        for keys in ({}, {"sample": 1}):
            loaded = make(dataset={"path": "d.jsonl", "id": "n", **keys}, data=data)
            with (
                pytest.raises(UsageError, match="lines 1 and 3: both have the id '42'"),
                lifecycle.planning(ledger, "e") as tx,
            ):
                store_cases(tx, loaded)
