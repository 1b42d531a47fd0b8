"""The whole audit: the ledger's own checks, and those that need a protocol's adapter or a key."""

from evalfleet_ledger import audit as checks
from evalfleet_ledger.audit.contents import find_secrets, replies
from evalfleet_ledger.audit.findings import Findings, Violation
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import Answer, Finish
from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.text import unpack
from evalfleet_workers.providers import Decoded, adapter_for
from evalfleet_workers.providers.azure import is_azure
from evalfleet_workers.providers.redact import secrets_of


def audit(ledger: Ledger, run_id: int) -> list[Violation]:
    """Everything that is wrong with a run, at one moment. It may be live."""
    return checks.audit(ledger, run_id, [_replies, _secrets])


def _decode(api: str, raw: bytes) -> Decoded:
    try:
        adapter = adapter_for(api)
    except UsageError:
        return Decoded({})
    return adapter.read(raw)


def _replies(view: Snapshot, findings: Findings) -> None:
    # Azure names the served model in a header, which is not kept.
    named_elsewhere = {route.api for route in view.run.plan.routes if is_azure(route.base_url)}
    for request_id, attempt_id, api, raw, finish, served, sent, written, output, reasoning in replies(view):
        decoded = _decode(api, raw)
        answer, usage = decoded.outcome, decoded.usage
        if not isinstance(answer, Answer):
            # A refusal may come as an error, which holds no output.
            if finish != Finish.REFUSED:
                findings.add("reply", [f"requests {request_id}"])
            continue
        tokens = (usage.input_tokens, usage.output_tokens) if usage else (None, None)
        same_model = api in named_elsewhere or (served and unpack(served)) == decoded.served_model
        if not same_model or (finish, (sent, written)) != (answer.finish, tokens):
            findings.add("reply", [f"requests {request_id}"])
        said = answer.text, answer.reasoning or ""
        if output is not None and (unpack(output), unpack(reasoning or "")) != said:
            findings.add("output", [f"attempts {attempt_id}"])


def _secrets(view: Snapshot, findings: Findings) -> None:
    find_secrets(view, findings, secrets_of(view.run.plan))
