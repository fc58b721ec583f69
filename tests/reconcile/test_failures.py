from grove.plan.core.conditions import Failure
from grove.plan.reconcile.context import ChildErrors


def test_a_parent_hears_of_each_change_in_its_failures_and_of_nothing_else():
    errors, heard = ChildErrors(), []
    errors.changed.subscribe(heard.append)
    quota, clash = Failure("A", "quota"), Failure("B", "clash")

    errors.report("set", "replica 0", [])
    errors.report("set", "replica 1", [clash])
    errors.report("set", "replica 0", [quota])
    errors.report("set", "replica 0", [quota])
    assert (errors.of("set"), len(heard)) == ([quota, clash], 2)

    errors.report("set", "replica 0", [])
    errors.report("set", "replica 1", [])
    assert (errors.of("set"), len(heard)) == ([], 4)
