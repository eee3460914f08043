apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: things, apiVersion: example.com/v1, kind: Thing, handlers: [things]}
  - {name: counters, apiVersion: example.com/v1, kind: Counter, handlers: [counters]}
handlers:
  - name: things
    type: template
    config:
      children:
        pods:
          forEach: object.spec.?pods.orValue([])
          updateStrategy: RollingRecreate
          readyWhen: self.status.phase == "Running"
          object: {apiVersion: v1, kind: Pod, metadata: {name: "${item}"}, spec: {hostname: "${object.spec.host}"}}
        claim:
          when: has(object.spec.claim)
          object: {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: "${object.spec.claim}"}}
        far:
          when: has(object.spec.far)
          object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.spec.far}", namespace: other}}
  - {name: counters, type: template, config: {patch: {count: "${object.count + 1}"}}}
