"""These only load files: no URL here is called."""

import re
from pathlib import Path

import pytest

from evalfleet_ledger.errors import UsageError
from evalfleet_workers.providers import adapter_for

URL = "http://127.0.0.1:9/v1"
SECRET = "Zx81kQp0Lm44vTe9Rb27Yw"


@pytest.fixture
def plan(make):
    return lambda **keys: make(models=[{"model": "m", "base_url": URL} | keys]).plans[0]


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://LOCALHOST:443/other", "OPENAI_API_KEY"),
        ("http://localhost/v1", None),
        ("https://localhost:8443/v1", None),
        ("https://localhost.localhost/v1", None),
        ("https://127.0.0.1/localhost", None),
    ],
)
def test_usual_key_goes_only_to_the_providers_host(plan, monkeypatch, url, key):
    monkeypatch.setattr(adapter_for("openai-chat"), "default_base_url", "https://localhost/v1")
    assert plan(base_url=url).route.api_key_env == key
    assert plan(base_url=url, api_key_env=None).route.api_key_env is None


def test_what_fallbacks_inherit(plan):
    price = {"input": 1, "output": 2}
    elsewhere = "http://127.0.0.1:10/v1"
    model, host, own = plan(
        api_key_env="K",
        price=price,
        serves=["x"],
        pinned=True,
        provider="p",
        params={"seed": 1},
        fallbacks=[{"model": "b"}, {"base_url": elsewhere}, {"base_url": elsewhere, "api_key_env": "L"}],
    ).fallbacks
    assert (model.base_url, model.api_key_env, model.provider, model.params) == (URL, "K", "p", {"seed": 1})
    assert (model.price, model.serves, model.pinned) == (None, (), False)
    assert (host.model, host.pinned, host.api_key_env, host.provider) == ("m", True, None, elsewhere)
    assert own.api_key_env == "L"


@pytest.mark.parametrize(
    "keys",
    [
        {"api_key_env": f"sk-{SECRET}"},
        {"api_key_env": f"gsk_{SECRET}"},
        {"api_key_env": SECRET.upper()},
        {"api_key_env": [SECRET]},
        {"api_key": SECRET},
        {f"api_key_env:{SECRET}": None},
        {"params": {"api_key": SECRET}},
        {"base_url": f"http://user:{SECRET}@127.0.0.1/v1"},
        {"base_url": f"http://user:{SECRET}/x@127.0.0.1/v1"},
        {"base_url": f"{URL}?key={SECRET}"},
        {"base_url": f"{URL}?api-version=2024-10-21&key={SECRET}"},
        {"base_url": f"{URL}?api-version={SECRET}"},
        {"base_url": f"{URL}/sk-{SECRET}"},
        {"base_url": SECRET},
        {"provider": f"http://{SECRET}@127.0.0.1"},
    ],
)
def test_pasted_keys_are_refused_and_not_repeated(plan, keys):
    with pytest.raises(UsageError, match=r"line \d+: models") as error:
        plan(**keys)
    assert SECRET.lower() not in str(error.value).lower()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "is not set"),
        ("", "is empty"),
        (" \n", "is empty"),
        (f"{SECRET}\r\nx", "header"),
        ("é", "header"),
    ],
)
def test_check_keys(make, monkeypatch, value, message):
    loaded = make(models=[{"model": "m", "base_url": URL, "fallbacks": [{"api_key_env": "EF_TEST_KEY"}]}])
    for saved in (SECRET, f"{SECRET}\n", f" {SECRET}\r\n"):
        monkeypatch.setenv("EF_TEST_KEY", saved)
        loaded.check_keys()
    monkeypatch.delenv("EF_TEST_KEY")
    if value is not None:
        monkeypatch.setenv("EF_TEST_KEY", value)
    with pytest.raises(UsageError, match=rf"fallbacks\[0\]: .*EF_TEST_KEY .*{message}") as error:
        loaded.check_keys()
    assert SECRET not in str(error.value)


def test_a_fallback_on_another_protocol_inherits_nothing_of_the_first(plan):
    first = {"api_key_env": "K", "provider": "p", "params": {"seed": 1}, "stream": True, "timeout_s": 9}
    own_host, same_host, same_api = plan(
        **first, fallbacks=[{"api": "gemini"}, {"api": "gemini", "base_url": URL}, {"api": "openai-chat"}]
    ).fallbacks
    assert own_host.base_url == own_host.provider == adapter_for("gemini").default_base_url
    assert (own_host.api_key_env, own_host.params, own_host.stream) == ("GEMINI_API_KEY", {}, None)
    assert (same_host.api_key_env, same_host.params, same_host.timeout_s) == (None, {}, 9)
    assert (same_api.base_url, same_api.api_key_env, same_api.params) == (URL, "K", {"seed": 1})


def test_azures_query_stays(plan):
    route = plan(base_url=f"{URL}/models/?api-version=2024-05-01-preview").route
    assert route.base_url == f"{URL}/models?api-version=2024-05-01-preview"


@pytest.mark.parametrize(
    ("api", "keys", "message"),
    [
        ("anthropic", {}, r"params: anthropic needs an output limit"),
        ("anthropic", {"params": {"max_tokens": "9"}}, r"params.max_tokens: .*whole number"),
        ("anthropic", {"params": {"max_completion_tokens": 9}}, "Use max_tokens"),
        ("anthropic", {"params": {"max_tokens": 9, "seed": 1}}, "params.seed: anthropic has no such"),
        ("anthropic", {"params": {"max_tokens": 9, "system": "S"}}, "sets this itself"),
        (
            "anthropic",
            {"params": {"max_tokens": 2000, "thinking": {"budget_tokens": 2000}}},
            "less than max_tokens",
        ),
        ("anthropic", {"base_url": f"{URL}/messages"}, "remove /messages from the end:"),
        (
            "openai-chat",
            {"base_url": f"{URL}/chat/completions?api-version=preview"},
            "remove /chat/completions",
        ),
        ("openai-chat", {"base_url": f"{URL}/responses"}, "and set `api: openai-responses`"),
        ("openai-responses", {"params": {"max_tokens": 9}}, "Use max_output_tokens"),
        ("openai-responses", {"params": {"background": True}}, "waits for each reply"),
        ("openai-responses", {"params": {"conversation": "c"}}, "answers to the others"),
        ("gemini", {"base_url": f"{URL}/models/m:generateContent"}, "remove /models/m:generateContent"),
        ("gemini", {"model": "models/m"}, "model: remove models/"),
        ("gemini", {"params": {"temperature": 0}}, "Use generationConfig: {temperature"),
        ("gemini", {"params": {"n": 2}}, "params.n: gemini has no such parameter"),
        ("gemini", {"params": {"generation_config": {}}}, "write it as generationConfig"),
        ("gemini", {"params": {"generationConfig": {"max_output_tokens": 9}}}, "write it as maxOutputTokens"),
        ("gemini", {"params": {"generationConfig": {"candidateCount": 2}}}, "Use repetitions"),
    ],
)
def test_what_a_protocol_cannot_do_is_refused_on_loading(plan, api, keys, message):
    with pytest.raises(UsageError, match=rf"line \d+: models\[0\].*{message}"):
        plan(api=api, **keys)


def test_the_documented_providers_load(make):
    page = (Path(__file__).parents[2] / "docs/providers.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert [len(make(example).plans) for example in examples] == [4, 7]
