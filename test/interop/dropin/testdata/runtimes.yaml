# Runtimes that the two controllers render differently.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata: {name: flux}
spec:
  mlPolicy: {flux: {numProcPerNode: 2}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
            spec: {template: {spec: {containers: [{name: node, image: train}]}}}
---
# A subdomain, a named port and GPUs that a TrainJob's resourcesPerNode hides from Trainer.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata: {name: quirks}
spec:
  mlPolicy: {torch: {}}
  template:
    spec:
      network: {subdomain: ring}
      replicatedJobs:
        - name: node
          template:
            metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      image: train
                      ports: [{name: rendezvous, containerPort: 29500}]
                      resources: {limits: {example.com/gpu: 2}}
---
# Trainer gives the workers the slots of a launcher that is listed first.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata: {name: launcher-first}
spec:
  mlPolicy: {mpi: {}}
  template:
    spec:
      replicatedJobs:
        - name: launcher
          template:
            metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
            spec: {template: {spec: {containers: [{name: node, image: train}]}}}
        - name: node
          template: {spec: {template: {spec: {containers: [{name: node, image: train, resources: {limits: {example.com/gpu: 4}}}]}}}}
---
# Trainer's gang counts a job that dependsOn holds back, and no resource that has only a limit.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata: {name: gang}
spec:
  mlPolicy: {torch: {}}
  podGroupPolicy: {coscheduling: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
            spec: {template: {spec: {containers: [{name: node, image: train, resources: {limits: {cpu: 2}}}]}}}
        - name: export
          dependsOn: [{name: node, status: Complete}]
          template: {spec: {template: {spec: {containers: [{name: export, image: train}]}}}}
---
# Ordinary but for a label on its pods, without which Trainer cannot clear a patch that adds labels.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata: {name: labelled}
spec:
  mlPolicy: {torch: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
            spec:
              template:
                metadata: {labels: {team: a}, annotations: {team: a}}
                spec: {containers: [{name: node, image: train}]}
