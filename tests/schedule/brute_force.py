"""Small random gangs, and the truth about them by trying every assignment. It shares no code with berth."""

from typing import NamedTuple

from berth.api.gpu import GPU
from berth.api.topology import GROUP, REQUIRED
from tests.schedule import builders as build
from tests.schedule.worlds import Dice


class Host(NamedTuple):
    name: str
    cpu: int
    gpus: int
    rack: str
    pool: str


class Task(NamedTuple):
    name: str
    cpu: int
    gpus: int
    pool: str = ""
    alone: str = ""
    """No two tasks with the same word share a node."""
    together: str = ""
    """All tasks with the same word share a rack."""
    node: str = ""
    priority: int = 10
    gang: str = "new"


class Case(Dice):
    def __init__(self, seed):
        super().__init__(seed)
        self.racks, self.preempts = self.one("", "annotation", "affinity"), seed % 2
        self.hosts = [
            Host(f"n{index}", self.randint(4, 10), self.one(0, 4, 4, 8), self.choice("ab"), self.choice("xy"))
            for index in range(self.randint(2, 4))
        ]
        self.members = [
            shape._replace(name=f"new-{number}-{index}")
            for number in range(self.randint(1, 3))
            for shape in [self._shape()]
            for index in range(self.randint(1, 2))
        ]
        self.needed = len(self.members) - (len(self.members) > 2 and self.random() < 0.2)
        self.running = []
        for index in range(self.randint(2, 8) if self.preempts else self.randint(0, 2)):
            gang = self.one("", "", "g", "h") if self.preempts else ""
            priority = 20 if not self.preempts else 1 if gang else self.one(1, 1, 2, 20)
            task = Task(f"old-{index}", self.randint(1, 4), self.one(0, 0, 2), priority=priority, gang=gang)
            placed = task._replace(node=self.choice(self.hosts).name)
            self.running += [placed] * self.is_valid([*self.running, placed])

    def _shape(self):
        together = self.one("", "p", "p", "q") if self.racks else ""
        return Task(
            "",
            self.randint(1, 6),
            self.one(0, 0, 1, 2, 4),
            self.one("", "", "", "x"),
            self.one("", "", "", "k"),
            together,
        )

    def is_valid(self, tasks):
        for host in self.hosts:
            here = [each for each in tasks if each.node == host.name]
            alone = [each.alone for each in here if each.alone]
            if sum(each.cpu for each in here) > host.cpu or sum(each.gpus for each in here) > host.gpus:
                return False
            if len(alone) > len(set(alone)) or any(each.pool not in ("", host.pool) for each in here):
                return False
        rack_of = {each.name: each.rack for each in self.hosts}
        racks = {(each.together, rack_of[each.node]) for each in tasks if each.together}
        return len(racks) == len(dict(racks))

    def fits(self, gone=()):
        """Depth first, since what is invalid stays so."""

        def extend(tasks, rest, spare):
            if not rest:
                return True
            placed = ([*tasks, rest[0]._replace(node=each.name)] for each in self.hosts)
            return any(extend(each, rest[1:], spare) for each in placed if self.is_valid(each)) or (
                spare > 0 and extend(tasks, rest[1:], spare - 1)
            )

        staying = [each for each in self.running if each.name not in gone]
        return extend(staying, self.members, len(self.members) - self.needed)

    def manifests(self):
        for name, cpu, gpus, rack, pool in self.hosts:
            yield build.node(name, str(cpu), has={GPU: str(gpus)}, labels={"rack": rack, "pool": pool})
        for task in self.running + self.members:
            yield self._pod(task)

    def _pod(self, task):
        spec = {
            "containers": [build.container(str(task.cpu), needs={GPU: str(task.gpus)})],
            "nodeSelector": {"pool": task.pool} if task.pool else {},
            "affinity": {},
        }
        size = sum(each.gang == task.gang for each in self.running) or self.needed
        made = build.member(task.gang, 0, size=size, on=task.node, priority=task.priority, **spec)
        metadata = made["metadata"]
        metadata |= {"name": task.name} | ({} if task.gang else {"labels": {}, "annotations": {}})
        for word, key, rule in (
            (task.alone, build.HOSTNAME, build.apart),
            (task.together, "rack", build.near),
        ):
            if word and key == "rack" and self.racks == "annotation":
                metadata["annotations"] |= {REQUIRED: "rack", GROUP: word}
            elif word:
                metadata["labels"][word] = "yes"
                spec["affinity"] |= rule(
                    {"topologyKey": key, "labelSelector": {"matchLabels": {word: "yes"}}}
                )
        return made
