from grove.plan.core.conditions import Failure
from grove.reconcilers.failures import FailureBoard


def test_a_parent_hears_of_each_change_in_its_failures_and_of_nothing_else():
    board, heard = FailureBoard(), []
    board.subscribe(heard.append)
    quota, clash = Failure("A", "quota"), Failure("B", "clash")

    board.post("set", "replica 0", [])
    board.post("set", "replica 1", [clash])
    board.post("set", "replica 0", [quota])
    board.post("set", "replica 0", [quota])
    assert (board.read("set"), len(heard)) == ([quota, clash], 2)

    board.post("set", "replica 0", [])
    board.post("set", "replica 1", [])
    assert (board.read("set"), len(heard)) == ([], 4)
