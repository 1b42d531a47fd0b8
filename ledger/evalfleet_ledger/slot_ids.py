"""A slot's id spells its run, case and repetition in decimal: 7_00000042_0003.

So the primary key alone makes `(run, case, rep)` unique, a task needs to carry nothing else, and a run's
rows are one range in every table.
"""

PER_CASE = 10**4
PER_RUN = 10**12
REPETITIONS_MAX = PER_CASE - 1
CASES_MAX = PER_RUN // PER_CASE - 1

OURS = "slot_id BETWEEN :first AND :last"


def slot_id(run_id: int, case_no: int, rep: int) -> int:
    return run_id * PER_RUN + case_no * PER_CASE + rep


def run_of(slot_id: int) -> int:
    return slot_id // PER_RUN


def case_no_of(slot_id: int) -> int:
    return slot_id % PER_RUN // PER_CASE


def case_no_sql(slot_id: str) -> str:
    """`case_no_of`, for an SQL expression."""
    return f"({slot_id} % {PER_RUN} / {PER_CASE})::int"


def rep_of(slot_id: int) -> int:
    return slot_id % PER_CASE


def run_range(run_id: int) -> dict[str, int]:
    """Parameters for `OURS`."""
    return {"first": run_id * PER_RUN, "last": (run_id + 1) * PER_RUN - 1}
