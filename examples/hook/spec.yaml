apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: sites
    apiVersion: example.watchwright.dev/v1
    kind: Site
    handlers: [sites]
handlers:
  - name: sites
    type: hook
    config:
      url: http://127.0.0.1:8000/sync
      children:
        - {apiVersion: v1, kind: ConfigMap, updateStrategy: InPlace}
