"""A model source of allocations, driven by the rule that Slurm nodes follow."""

from msgspec import Struct
from msgspec.structs import replace

from pool.core.events import SupplyChanged
from pool.core.scaling import Allocation, ScalingPolicy, scale
from pool.sim.specs import MachineSpec
from pool.sim.world import World


class Supply(Struct, frozen=True):
    policy: ScalingPolicy
    machine: MachineSpec
    wait_s: float
    """From asking for an allocation to having it."""


class Autoscaler:
    def __init__(self, world: World, supply: Supply, every_s: float) -> None:
        self.peak = 0
        self._world, self._supply, self._every_s = world, supply, every_s
        self._allocations: dict[str, Allocation] = {}
        self._granted_s: dict[str, float] = {}
        self._spent_s = 0.0
        self._asked = 0
        world.primary.tell(SupplyChanged(supply.machine.profile, expected=True))
        world.clock.after(0.01, self._adjust)

    @property
    def held_s(self) -> float:
        """Allocation-seconds so far."""
        now_s = self._world.clock.now_s
        return self._spent_s + sum(now_s - since_s for since_s in self._granted_s.values())

    def _adjust(self) -> None:
        world, supply = self._world, self._supply
        scheduler, now_s = world.primary.scheduler, world.clock.now_s
        for name in self._granted_s:
            since_s = self._allocations[name].idle_since_s or now_s
            busy = scheduler.node_status(name).jobs
            self._allocations[name] = Allocation(name, False, None if busy else since_s)
        demand = scheduler.demand(supply.machine.profile)
        scaling = scale(supply.policy, demand, list(self._allocations.values()), now_s)
        for name in scaling.release:
            if not self._allocations.pop(name).pending:
                self._spent_s += now_s - self._granted_s.pop(name)
                world.remove_machine(name)
        for _ in range(scaling.submit):
            self._asked += 1
            name = f"{supply.machine.profile.name}/{self._asked}"
            self._allocations[name] = Allocation(name, pending=True)
            world.clock.after(supply.wait_s, self._grant, name)
        world.clock.after(self._every_s, self._adjust)

    def _grant(self, name: str) -> None:
        if name in self._allocations:
            machine = self._supply.machine
            self._allocations[name] = Allocation(name, pending=False)
            self._granted_s[name] = self._world.clock.now_s
            self.peak = max(self.peak, len(self._granted_s))
            self._world.add_machine(replace(machine, profile=replace(machine.profile, name=name)))
