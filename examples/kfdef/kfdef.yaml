apiVersion: kfdef.apps.kubeflow.org/v1
kind: KfDef
metadata:
  name: demo.v1
  namespace: default
spec:
  repos:
    - {name: manifests, uri: "file:///srv/manifests"}
  applications:
    - name: platform
      kustomizeConfig:
        repoRef: {name: manifests, path: platform}
    - name: greeter
      kustomizeConfig:
        repoRef: {name: manifests, path: greeter}
        overlays: [ha, debug]
        parameters:
          - {name: namespace, value: greeter}
          - {name: greeting, value: Good morning}
