# Builds the pinned programs that the tests run as black boxes. Each has a module of its own here, so
# none of their dependencies reaches the product's go.mod.

KUBERNETES_VERSION := v1.37.2
KUBERNETES_STAMP := $(foreach pkg,k8s.io/component-base/version k8s.io/client-go/pkg/version,\
	-X $(pkg).gitVersion=$(KUBERNETES_VERSION) -X $(pkg).gitMajor=1 -X $(pkg).gitMinor=37)

# Nobody debugs these programs, and leaving out DWARF saves a fifth of the build.
# Arguments: module folder, package, linker flags, environment, compiler flags.
define build-tool
	@echo "building $@"
	@cd test/tools/$(1) && CGO_ENABLED=0 GOGC=400 $(4) go build -gcflags='all=-dwarf=false $(5)' \
		-ldflags '-s -w $(3)' -o $(CURDIR)/$@ $(2)
endef

bin/kube-apiserver bin/kube-controller-manager bin/kube-scheduler bin/kubectl: test/tools/kubernetes/go.mod
	$(call build-tool,kubernetes,k8s.io/kubernetes/cmd/$(@F),$(KUBERNETES_STAMP))

bin/etcd: test/tools/etcd/go.mod
	$(call build-tool,etcd,go.etcd.io/etcd/server/v3)

# Trainer needs a newer Go than the product does.
bin/trainer-controller-manager: test/tools/trainer/go.mod
	$(call build-tool,trainer,github.com/kubeflow/trainer/v2/cmd/trainer-controller-manager,,GOTOOLCHAIN=go1.27.3)

bin/jobset: test/tools/trainer/go.mod
	$(call build-tool,trainer,sigs.k8s.io/jobset,,GOTOOLCHAIN=go1.27.3)

# The same two programs with crcache as their cache, and CACHE_DIR as its directory. They are built from the working tree, so
# only Go can tell whether they are up to date. Argument: package.
define build-with-crcache
	@echo "building $@"
	@cd test/tools/trainer && GOTOOLCHAIN=go1.27.3 ../with-crcache.sh $(1) '$(CURDIR)/$@.src'
	@cd $@.src && CGO_ENABLED=0 GOGC=400 GOTOOLCHAIN=go1.27.3 go build -mod=mod -gcflags='all=-dwarf=false ' \
		-ldflags '-s -w' -o '$(CURDIR)/$@' .
endef

.PHONY: bin/trainer-controller-manager-crcache bin/jobset-crcache

bin/trainer-controller-manager-crcache:
	$(call build-with-crcache,github.com/kubeflow/trainer/v2/cmd/trainer-controller-manager)

bin/jobset-crcache:
	$(call build-with-crcache,sigs.k8s.io/jobset)

# Kueue shares no package with the others and is never timed, so it is built without optimization, which is quicker.
bin/kueue: test/tools/kueue/go.mod
	$(call build-tool,kueue,sigs.k8s.io/kueue/cmd/kueue,,,-N -l)

# Reloader listens on every interface, at an address that no flag changes, so it is built
# from a copy in which that one constant is on loopback. Like Trainer, it needs a newer Go than the product does.
bin/reloader: export GOTOOLCHAIN := go1.27.3
bin/reloader: test/tools/reloader/go.mod
	@echo "building $@"
	@set -e; cd test/tools/reloader; go mod download github.com/stakater/Reloader; \
		copy=$$(mktemp -d); trap 'rm -rf "$$copy"' EXIT; \
		cp -R "$$(go list -m -f '{{.Dir}}' github.com/stakater/Reloader)/." "$$copy"; chmod -R u+w "$$copy"; cd "$$copy"; \
		constants=internal/pkg/constants/constants.go; \
		sed -i 's/DefaultHttpListenAddr = ":9090"/DefaultHttpListenAddr = "127.0.0.1:0"/' $$constants; \
		grep -q 'DefaultHttpListenAddr = "127.0.0.1:0"' $$constants; \
		CGO_ENABLED=0 GOGC=400 go build -gcflags=all=-dwarf=false -ldflags '-s -w' -o $(CURDIR)/$@ .
