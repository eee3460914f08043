resources: [platform.yaml]
