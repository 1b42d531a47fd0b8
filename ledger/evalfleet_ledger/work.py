"""A worker's writes, a group of slots at a time. Each can be replayed; the SQL is in `sql/attempts.sql`."""

import json
from collections.abc import Iterable, Sequence
from itertools import starmap

from evalfleet_ledger.batches import batch
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.outcomes import Answer, Finish, Grade
from evalfleet_ledger.plan import Case
from evalfleet_ledger.records import Claim, Commit, Note, Opening, Ticket
from evalfleet_ledger.text import unpack, unpack_json

# Each slot takes one entry of Postgres's shared lock table, which holds about 15,000 by default.
GROUP_MAX = 256


def _array(ids: Iterable[int]) -> str:
    """psycopg would adapt a list element by element, in Python."""
    return "{" + ",".join(map(str, ids)) + "}"


def claim(ledger: Ledger, worker_id: str, wanted: Sequence[tuple[int, str]]) -> list[Claim | None]:
    """For each (slot id, new claim id): the claim, or None if the slot is not queued."""
    rows = ledger.rows(
        "SELECT * FROM claim_slots(CAST(:worker AS uuid), CAST(:tickets AS ticket[]))",
        worker=worker_id,
        tickets=batch(list(starmap(Ticket, wanted))),
    )
    claims: list[Claim | None] = [None] * len(wanted)
    for place, tries, case_id, digest, parts, attempt_id, finish, output, reasoning, grades in rows:
        slot_id, claim_id = wanted[place]
        claims[place] = Claim(
            claim_id,
            slot_id,
            attempt_id or claim_id,
            tries,
            Case(unpack(case_id), *unpack_json(parts)),
            digest,
            Answer(unpack(output), Finish(finish), reasoning and unpack(reasoning)) if finish else None,
            {key: Grade(score, no_answer=blank) for key, (score, blank) in grades.items()} if grades else {},
        )
    return claims


def open_requests(ledger: Ledger, wanted: Sequence[tuple[Opening, str]]) -> list[bool]:
    """For each (request, parts of its behaviour): whether it is now in the ledger and may be sent."""
    refused = ledger.value(
        "SELECT open_requests(CAST(:openings AS opening[]), CAST(:behaviours AS json))",
        openings=batch([opening for opening, _ in wanted]),
        behaviours=json.dumps({opening.behaviour: parts for opening, parts in wanted}),
    )
    return [opening.id not in refused for opening, _ in wanted]


def commit(ledger: Ledger, commits: Sequence[Commit]) -> list[bool]:
    """For each commit: False if its step came too late, because a newer claim has the slot."""
    late = ledger.value(
        "SELECT commit_steps(CAST(:slots AS bigint[]), CAST(:closings AS closing[]),"
        " CAST(:steps AS step[]), CAST(:grades AS grade[]))",
        slots=_array([each.slot_id for each in commits]),
        closings=batch([closing for each in commits for closing in each.closings]),
        steps=batch([each.step for each in commits if each.step]),
        grades=batch([grade for each in commits for grade in each.grades]),
    )
    return [each.step is None or each.step.claim_id not in late for each in commits]


def note(ledger: Ledger, notes: Sequence[Note]) -> list[int | None]:
    """For each note: its run's entry limit, which is the first that any worker noted."""
    return [
        ledger.value(
            "SELECT note_run(:run, NULL, CAST(:entry AS int), CAST(:pause AS text))",
            run=each.run_id,
            entry=each.entry_limit,
            pause=each.pause,
        )
        for each in notes
    ]
