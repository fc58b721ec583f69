from grove.api.core import Builtin
from grove.api.meta import ObjectMeta
from grove.plan.reconcile.triggers import Trigger, by
from grove.runtime.objects import Priority, key_of
from grove.runtime.store import Store


def service(version, **spec):
    return Builtin(ObjectMeta("web", "demo", "uid", str(version)), spec)


def test_replays_come_last_and_a_predicate_applies_to_real_updates_only():
    store, seen = Store(), []
    trigger = Trigger("service", store, by(key_of), lambda old, new: old.spec != new.spec)
    trigger.subscribe(lambda items: seen.append(items.priority))

    store.finish_list([service(1)], "1")
    store.watched(service(2))
    store.watched(service(3, size=2))
    store.resync()

    assert seen == [Priority.LOW, Priority.NORMAL, Priority.LOW]
