# Teaches Argo CD the health of a PodCliqueSet. It is a patch of Argo CD's own ConfigMap:
#   kubectl -n argocd patch configmap argocd-cm --type=merge --patch-file manifests/argocd-health.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.grove.io_PodCliqueSet: |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function is(name, wanted)
      return conditions[name] ~= nil and conditions[name].status == wanted
    end

    local ready = conditions.Ready
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for Grove to act on the spec"}
    end

    local health = "Progressing"
    if is("Ready", "True") then
      health = "Healthy"
    elseif is("Stalled", "True") then
      health = "Degraded"
    elseif ready.reason == "UpdatePaused" then
      health = "Suspended"
    elseif is("Degraded", "True") and is("UpdateInProgress", "False") then
      -- A running update may be the cure, and Degraded would fail the sync that began it.
      health = "Degraded"
    end
    local serving = status.serving and (", " .. status.serving .. " serving") or ""
    return {status = health, message = ready.reason .. serving .. ": " .. ready.message}
