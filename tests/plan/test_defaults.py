from grove.plan.core.defaults import with_defaults
from tests.support.manifests import clique, group, pcs, pod_spec
from tests.support.views import view


def defaulted(manifest, previous=None):
    return with_defaults(view(manifest).spec.template, previous)


def test_a_bare_template_gets_every_default():
    template = defaulted(pcs({"name": "w", "spec": {"podSpec": pod_spec()}}))

    spec = template.cliques[0].spec
    assert (spec.replicas, spec.min_available) == (1, 1)
    assert spec.pod_spec == pod_spec(restartPolicy="Always", terminationGracePeriodSeconds=30)
    assert template.termination_delay == "4h0m0s"
    assert template.headless_service_config.publish_not_ready_addresses


def test_what_the_user_wrote_stays_even_if_it_is_zero():
    written = pod_spec(restartPolicy="Never", terminationGracePeriodSeconds=0, futureField=[{}])

    spec = defaulted(pcs(clique("w", 0, podSpec=written))).cliques[0].spec

    assert (spec.replicas, spec.min_available, spec.pod_spec) == (0, 1, written)


def test_an_omitted_minimum_is_the_first_size_and_stays_so():
    first = defaulted(pcs(clique("w", 4)))
    scaled = defaulted(pcs(clique("w", 6)), first)

    assert first.cliques[0].spec.min_available == scaled.cliques[0].spec.min_available == 4


def test_autoscalers_start_at_the_template_size():
    scaling = {"maxReplicas": 9}
    template = defaulted(
        pcs(
            clique("a", 3, minAvailable=1, autoScalingConfig=scaling),
            clique("b"),
            groups=[group("g", "b", replicas=2, scaleConfig=scaling)],
        )
    )

    assert template.cliques[0].spec.auto_scaling_config.min_replicas == 3
    assert template.pod_clique_scaling_groups[0].scale_config.min_replicas == 2


def test_defaulting_is_idempotent_and_leaves_its_input_alone():
    template = view(pcs(clique("w", podSpec=pod_spec(affinity=None)))).spec.template

    once = with_defaults(template)

    assert with_defaults(once) == once
    assert "affinity" not in once.cliques[0].spec.pod_spec
    assert template.cliques[0].spec.pod_spec == pod_spec(affinity=None)


def test_reordering_a_groups_members_does_not_renumber_its_ranks():
    first = defaulted(pcs(clique("a"), clique("b"), groups=[group("g", "a", "b")]))

    reordered = defaulted(pcs(clique("a"), clique("b"), groups=[group("g", "b", "a")]), first)

    assert reordered == first


def test_in_v1beta1_minimums_are_the_least_unless_one_is_stored():
    scaling = {"maxReplicas": 9}
    manifest = pcs(
        clique("a", 3, autoScalingConfig=scaling),
        clique("b"),
        groups=[group("g", "b", replicas=4, minAvailable=2, scaleConfig=scaling)],
    )

    new = with_defaults(view(manifest).spec.template, None, "v1beta1")
    updated = with_defaults(view(manifest).spec.template, defaulted(manifest), "v1beta1")

    spec = new.cliques[0].spec
    assert (spec.min_available, spec.auto_scaling_config.min_replicas) == (1, 1)
    assert new.pod_clique_scaling_groups[0].scale_config.min_replicas == 2
    assert updated.cliques[0].spec.min_available == 3


def test_a_minimum_does_not_follow_a_clique_into_or_out_of_a_group():
    groups = [group("g", "w")]
    standalone = defaulted(pcs(clique("w", 4, minAvailable=1)))
    member = defaulted(pcs(clique("w", 4, minAvailable=1), groups=groups))

    joined = defaulted(pcs(clique("w", 4), groups=groups), standalone)
    left = defaulted(pcs(clique("w", 4)), member)

    assert (joined.cliques[0].spec.min_available, left.cliques[0].spec.min_available) == (None, 4)
