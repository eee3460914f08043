namespace: greeter
resources: [deployment.yaml]
configMapGenerator:
  - name: greeter
    envs: [params.env]
generatorOptions:
  disableNameSuffixHash: true
