"""Each run has its own queues, so that runs share workers evenly and a slow route holds up no other."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

from evalfleet_broker import messages
from evalfleet_broker.connection import Broker


class Lane(StrEnum):
    UNTRIED = "untried"
    RETRY = "retry"  # Served first, except in an outage.
    GRADE = "grade"  # Slots that have an output, and need no permit for the model.


def queue_name(broker: Broker, run_id: int, lane: Lane) -> str:
    return broker.key("run", run_id, lane)


class Queues:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker

    def _names(self, run_id: int) -> dict[Lane, str]:
        return {lane: queue_name(self.broker, run_id, lane) for lane in Lane}

    def publish(self, run_id: int, slots: Iterable[tuple[int, Lane]]) -> None:
        by_lane = defaultdict[Lane, list[int]](list)
        for slot_id, lane in slots:
            by_lane[lane].append(slot_id)
        with self.broker.client() as client:
            for lane, slot_ids in by_lane.items():
                name = queue_name(self.broker, run_id, lane)
                client.lpush(name, *messages.tasks(name, slot_ids))

    def depths(self, run_id: int) -> dict[Lane, int]:
        with self.broker.client() as client, client.pipeline(transaction=False) as pipe:
            for name in self._names(run_id).values():
                pipe.llen(name)
            return dict(zip(Lane, pipe.execute(), strict=True))

    def slot_ids(self, run_id: int) -> set[int | None]:
        with self.broker.client() as client:
            return {
                (task := messages.read(raw)) and task[1]
                for name in self._names(run_id).values()
                for raw in client.lrange(name, 0, -1)
            }

    def purge(self, run_id: int) -> None:
        with self.broker.client() as client:
            client.delete(*self._names(run_id).values())
