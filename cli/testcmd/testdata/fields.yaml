apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: pods, apiVersion: v1, kind: Pod, fields: [spec.containers.image], handlers: [gauges]}
handlers:
  - name: gauges
    type: metrics
    config:
      gauges:
        - {name: images, value: 'object.spec.containers.filter(c, has(c.image) && !has(c.name)).size()'}
