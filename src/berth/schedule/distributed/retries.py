"""Which failed pods go through Epsilon's retry queue, and with what wait."""

from berth.schedule.distributed.messages import FIRST_WAIT, Request, Retry

MAX_PODS = 1000
MAX_MESSAGE_LENGTH = 1024


class Retries:
    """A pod has one message on its way, however often it fails. So duplicates die out."""

    def __init__(self) -> None:
        self._unsent: dict[str, Retry] = {}
        self._next: dict[str, tuple[float, int]] = {}
        """When a pod's message is due back, and the wait of the one after."""

    def add(self, key: str, queue: str, problem: str, now: float) -> None:
        due, wait = self._next.get(key, (now, FIRST_WAIT))
        if now >= due and (key in self._next or len(self._next) < MAX_PODS):
            request = Request(key, wait, message=problem[:MAX_MESSAGE_LENGTH])
            self._next[key] = now + wait, request.next_wait
            self._unsent[key] = Retry(request, queue)

    def take(self) -> Retry | None:
        return self._unsent.pop(next(iter(self._unsent))) if self._unsent else None

    def forget(self, key: str) -> None:
        self._next.pop(key, None)
        self._unsent.pop(key, None)
