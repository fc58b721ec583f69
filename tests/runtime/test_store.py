"""The cache shows our own writes at once, and ends up equal to the server."""

from hypothesis import given, settings
from hypothesis import strategies as st

from grove.api.core import Builtin
from grove.api.meta import ObjectMeta
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Store

A = Key("", "a")


def obj(version, name="a", uid=None, **spec):
    return Builtin(ObjectMeta(name, uid=uid or name, resource_version=str(version)), spec)


def listed(*objects, at=10):
    store, changes = Store(), []
    store.begin_list()
    store.finish_list(objects, str(at))
    store.subscribe(lambda change: changes.append((change.old, change.new)))
    assert changes == [(None, each) for each in objects]  # A late subscriber misses nothing.
    changes.clear()
    return store, changes


def test_a_write_shows_before_its_event_which_then_changes_nothing():
    store, changes = listed(obj(5))

    store.remember(obj(12))
    store.watched(obj(11))
    assert store.get(A) == obj(12)
    store.watched(obj(12))

    assert changes == [(obj(5), obj(12))]


def test_a_second_list_keeps_no_copy_of_what_has_not_changed():
    store, _ = listed(cached := obj(5))

    assert store.as_cached(obj(5)) is cached
    assert [store.as_cached(each) for each in (obj(6), obj(5, uid="new"))] == [
        obj(6),
        obj(5, uid="new"),
    ]


def test_what_we_created_and_no_event_ever_showed_is_gone_after_a_relist():
    store, changes = listed()
    store.remember(obj(11))

    store.begin_list()
    store.finish_list([], "13")

    assert changes == [(None, obj(11)), (obj(11), None)]


def test_a_late_response_does_not_bring_back_what_the_watch_saw_deleted():
    store, _ = listed()
    store.watched(obj(11))
    store.watched(obj(12), deleted=True)

    store.remember(obj(11))

    assert store.get(A) is None


def test_what_we_deleted_stays_gone_while_the_watch_catches_up():
    store, _ = listed(obj(5))

    store.forget(A, "a")
    store.watched(obj(11))
    assert store.get(A) is None

    store.remember(obj(13, uid="successor"))
    store.watched(obj(12), deleted=True)
    assert store.get(A) == obj(13, uid="successor")


def test_a_relist_reports_what_vanished_and_a_namesake_as_delete_then_add():
    store, changes = listed(obj(5), obj(6, "gone"), obj(7, "same"))

    store.begin_list()
    store.finish_list([obj(20, uid="new"), obj(7, "same")], "20")

    assert changes == [(obj(5), None), (None, obj(20, uid="new")), (obj(6, "gone"), None)]


def test_a_relist_keeps_the_writes_that_overtook_it():
    store, _ = listed(obj(5, "deleted"))

    store.begin_list()
    store.remember(obj(21, "created"))
    store.forget(Key("", "deleted"), "deleted")
    store.finish_list([obj(5, "deleted")], "20")

    assert list(store) == [obj(21, "created")]


def test_a_relist_follows_a_server_that_was_restored_from_a_backup():
    store, _ = listed(obj(900), obj(901, "b"), at=1000)

    store.begin_list()
    store.finish_list([obj(40)], "50")

    assert list(store) == [obj(40)]


def test_an_index_follows_every_change():
    store, _ = listed(obj(5, colour="red"), obj(6, "b"))
    by_colour = store.index(lambda each: each.spec.get("colour"))
    assert by_colour["red"] == [obj(5, colour="red")]

    store.watched(obj(11, colour="blue"))
    assert ("red" in by_colour, by_colour["blue"]) == (False, [obj(11, colour="blue")])

    store.forget(A, "a")
    assert by_colour["blue"] == []


class Interleaving:
    """Writes by us and by others, and a watch or list that reports them late."""

    def __init__(self):
        self.store, _ = listed(at=1)
        self.truth, self.version = {}, 1
        self.events, self.listing = [], None
        self.written, self.deleted = {}, set()

    def their_write(self, key):
        self.version += 1
        uid = self.truth[key].metadata.uid if key in self.truth else f"uid{self.version}"
        self.truth[key] = obj(self.version, key.name, uid)
        self.events.append((self.truth[key], False))

    def their_delete(self, key):
        if key in self.truth:
            self.version += 1
            self.events.append(
                (obj(self.version, key.name, self.truth.pop(key).metadata.uid), True)
            )

    def our_write(self, key):
        self.their_write(key)
        self.store.remember(self.truth[key])
        self.written[self.truth[key].metadata.uid] = self.version
        assert self.store.get(key) == self.truth[key]

    def our_delete(self, key):
        cached = self.store.get(key)
        if cached and key in self.truth and self.truth[key].metadata.uid == cached.metadata.uid:
            self.their_delete(key)
            self.store.forget(key, cached.metadata.uid)
            self.deleted.add(cached.metadata.uid)

    def relist(self, _):
        self.store.begin_list()
        self.listing, self.events = (list(self.truth.values()), str(self.version)), []

    def deliver(self, _):
        if self.listing:
            self.store.finish_list(*self.listing)
            self.listing = None
        elif self.events:
            seen, gone = self.events.pop(0)
            self.store.watched(seen, deleted=gone)


ACTIONS = ["their_write", "their_delete", "our_write", "our_delete", "relist", "deliver"]


@settings(max_examples=500)
@given(
    st.lists(st.tuples(st.sampled_from(ACTIONS), st.sampled_from("ab")), min_size=8, max_size=25)
)
def test_in_any_interleaving_the_cache_never_falls_behind_our_writes(actions):
    run = Interleaving()
    for action, name in actions:
        getattr(run, action)(Key("", name))
        for cached in run.store:
            assert cached.metadata.uid not in run.deleted
            assert int(cached.metadata.resource_version) >= run.written.get(cached.metadata.uid, 0)

    while run.listing or run.events:
        run.deliver(None)
    assert {key_of(each): each for each in run.store} == run.truth


def test_a_subscriber_or_index_that_crashes_on_one_object_affects_nothing_else():
    crashes = []
    store = Store(lambda what, bad, error: crashes.append(bad.metadata.name))
    store.finish_list([obj(5, "early", size=0)], "10")
    store.subscribe(lambda change: 1 / change.objects[-1].spec["size"])
    index, seen = store.index(lambda each: 1 / each.spec["size"]), []
    store.subscribe(lambda change: seen.append(change.objects[-1].metadata.name))

    store.watched(obj(11, "bad", size=0))
    store.watched(obj(12, "good", size=1))
    store.watched(obj(13, "bad", size=0), deleted=True)

    assert seen == ["early", "bad", "good", "bad"]
    assert index[1] == [obj(12, "good", size=1)]
    assert set(crashes) == {"early", "bad"}
