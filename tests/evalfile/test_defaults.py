import pytest
from msgspec.structs import asdict

from evalfleet.evalfile.schema import OutcomesEntry, RetryEntry
from evalfleet_ledger.plan import OutcomePolicy, RetryPolicy


@pytest.mark.parametrize(("entry", "policy"), [(OutcomesEntry, OutcomePolicy), (RetryEntry, RetryPolicy)])
def test_a_file_and_a_plan_have_the_same_defaults(entry, policy):
    assert asdict(entry()) == asdict(policy())
