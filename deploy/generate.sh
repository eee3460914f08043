#!/bin/sh
# Copies the shipped spec into the base and the chart, and writes the roles that it needs. Copies Trainer's
# objects from the overlay into the chart.
set -eu
cd "$(dirname "$0")"

roles=$(go run ../cmd/watchwright rbac --spec ../examples/trainer/spec.yaml --leader-elect)
for folder in base chart/files; do
	cp ../examples/trainer/spec.yaml $folder/spec.yaml
	printf '%s\n' "# From: watchwright rbac --spec spec.yaml --leader-elect" "$roles" >$folder/rbac.yaml
done

{
	cat ../examples/trainer/spec.yaml
	printf '%s\n' 'handlers:' '  - name: trainjob' '    config:' '      featureGates: {TrainJobStatus: true}'
} >overlays/trainer-status/spec.yaml

gangs=$(sed -n "/# Kubernetes' own gang scheduling/,\$p" overlays/trainer-workloads/spec.yaml)
printf '%s\n' "$(cat ../examples/trainer/spec.yaml)" "$gangs" >overlays/trainer-workloads/spec.yaml

cp overlays/trainer/webhooks.yaml chart/files/trainer-webhooks.yaml
cp overlays/trainer/version.yaml chart/files/trainer-version.yaml

flags="--leader-elect --leader-elect-resource-name trainer.kubeflow.org --webhook-bind-address :9443 --webhook-cert-secret kubeflow-trainer-webhook-cert"
roles=$(go run ../cmd/watchwright rbac --spec base/spec.yaml $flags)
printf '%s\n' "# From: watchwright rbac --spec spec.yaml $flags" "$roles" >overlays/trainer/rbac.yaml

roles=$(go run ../cmd/watchwright rbac --watch-specs --leader-elect)
printf '%s\n' "# From: watchwright rbac --watch-specs --leader-elect" "$roles" >overlays/watch-specs/rbac.yaml
cp crds/roles.yaml chart/files/watchspecs-roles.yaml
