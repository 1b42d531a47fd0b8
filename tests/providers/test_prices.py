import subprocess
import sys

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from evalfleet_ledger.identity import names_model
from evalfleet_ledger.outcomes import Usage
from evalfleet_ledger.plan import Price
from evalfleet_workers.prices import cost_usd, has_price
from tests.providers.calls import route_to

URL = "http://127.0.0.1:8000/v1"
USAGE = Usage(2000, 400, cached_tokens=1500, reasoning_tokens=300)


def listed(model, usage=USAGE, provider="openai", **context):
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    price = genai_prices.calc_price(counts, model, provider_id=provider, price_context=context)
    return pytest.approx(float(price.total_price))


def test_a_routes_own_price():
    route = route_to(URL, price=Price(input=2, cached_input=0.5, output=8))
    assert has_price(route)
    assert cost_usd(route, USAGE, "other") == pytest.approx(0.00495)
    assert cost_usd(route, None, "alpha") is None
    assert cost_usd(route_to(URL, price=Price(input=3, output=15)), Usage(1000, 100, 9, 9), None) == 0.0045


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_listed_prices_and_tiers_agree_with_genai_prices(provider):
    models = next(p.models for p in get_snapshot().providers if p.id == provider)
    routes = [route for model in models if has_price(route := route_to(URL, model=model.id))]
    assert len(routes) > len(models) / 2
    for route in routes:
        for size in (2000, 200_000, 200_001, 272_000, 272_001):
            usage = Usage(size, 400, cached_tokens=1000, cache_write_tokens=500)
            assert cost_usd(route, usage, None) == listed(route.model, usage, None), route.model


@pytest.mark.parametrize("model", ["model-a", "claude-sonnet-4-6-x", "gpt-4o-tuned", "gpt", ""])
def test_only_exact_names_have_a_price(model):
    assert not has_price(route_to(URL, model=model))
    assert cost_usd(route_to(URL, model=model), USAGE, model) is None


def test_the_served_model_decides():
    route = route_to(URL, model="gpt-4o")
    assert cost_usd(route, USAGE, "gpt-4o-2027-01-01") == listed("gpt-4o")
    assert cost_usd(route, USAGE, "gpt-4o-2024-05-13") == listed("gpt-4o-2024-05-13")
    assert cost_usd(route, USAGE, "gpt-4o-mini") is None
    assert cost_usd(route_to(URL, model="gpt-4o", serves=("mine",)), USAGE, "mine") == listed("gpt-4o")


@pytest.mark.parametrize("suffix", ["_20250101", "@20250101", "-2025-01-01", "-0613", "-20251301", "-1999"])
def test_a_served_name_has_the_models_price_exactly_when_it_is_attributed_to_the_model(suffix):
    served = f"gpt-4o{suffix}"
    is_date = suffix not in ("-20251301", "-1999")
    assert names_model(served, "gpt-4o") == is_date
    assert cost_usd(route_to(URL, model="gpt-4o"), USAGE, served) == (listed("gpt-4o") if is_date else None)


def test_service_tiers():
    def cost(tier):
        return cost_usd(route_to(URL, model="gpt-4o", params={"service_tier": tier}), USAGE, None)

    assert cost("auto") == listed("gpt-4o") != cost("priority")
    assert cost("priority") == listed("gpt-4o", service_tier="priority")
    assert cost("flex") is None


def test_an_unlisted_model_does_not_import_the_price_list():
    code = (
        "import sys; from evalfleet_workers.prices import Route, has_price;"
        f"route = Route(api='openai-chat', model='model-a', provider='p', base_url='{URL}');"
        "sys.exit(has_price(route) or 'genai_prices' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_hours_cache_is_written_at_twice_the_input_price():
    route = route_to(
        URL, model="claude-sonnet-4-6", params={"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    )
    written = Usage(1000, 0, cache_write_tokens=1000)
    assert cost_usd(route, written, None) == listed(route.model, Usage(2000, 0), "anthropic")


def test_geminis_spelling_of_a_tier_is_not_billed_as_standard():
    assert has_price(route_to(URL, model="gemini-2.5-flash"))
    assert not has_price(route_to(URL, model="gemini-2.5-flash", params={"serviceTier": "unheard-of"}))
