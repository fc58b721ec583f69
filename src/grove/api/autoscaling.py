"""The autoscaling block of a clique or a scaling group."""

from typing import Annotated, Any, Literal

from pydantic import WithJsonSchema

from grove.api.base import Count, Items, Model, Opaque, schema

# Kubernetes takes `0.05` for a quantity, which a CRD's int-or-string would refuse.
_Quantity = Annotated[Any, WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True})]


class ScalingPolicy(Model):
    """A limit on how much the size may change within a period."""

    type: Literal["Pods", "Percent"]
    """What `value` counts. For a scaling group, Pods means replicas of the group."""
    value: Annotated[Count, schema(minimum=1)]
    """The largest change."""
    period_seconds: Annotated[Count, schema(minimum=1, maximum=1800)]
    """The period."""


class ScalingRules(Model):
    """The pace of scaling in one direction."""

    stabilization_window_seconds: Annotated[Count | None, schema(maximum=3600)] = None
    """For how long past recommendations hold scaling back."""
    select_policy: Literal["Max", "Min", "Disabled"] | None = None
    """Whether the policy with the largest or the smallest change applies, or scaling is off."""
    policies: Annotated[
        Items[ScalingPolicy], schema(minItems=1, x_kubernetes_list_type="atomic")
    ] = []
    """The limits on the rate of change."""
    tolerance: _Quantity = None
    """By what share a metric may miss its target without scaling, such as `0.05`. The cluster
    ignores it unless the feature gate HPAConfigurableTolerance is on."""


class ScalingBehavior(Model):
    """The pace of scaling, with the defaults of `kubectl explain hpa.spec.behavior`."""

    scale_up: ScalingRules | None = None
    scale_down: ScalingRules | None = None


class AutoScaling(Model):
    """The HorizontalPodAutoscaler that Grove keeps for a clique or a scaling group."""

    min_replicas: Count | None = None
    """The fewest replicas to scale in to. Defaults to `replicas`, or in v1beta1 to
    `minAvailable`."""
    max_replicas: Count = 0
    """The most replicas to scale out to. Must be at least `minReplicas` and `replicas`."""
    metrics: Annotated[Items[Opaque], schema(x_kubernetes_list_type="atomic")] = []
    """What to scale on, as in `kubectl explain hpa.spec.metrics`. Defaults to 80% CPU."""
    behavior: ScalingBehavior | None = None
