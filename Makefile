# `make` alone lists the targets: each comment that starts with ## is a line of that list.

.DEFAULT_GOAL := help
.PHONY: help build install pin schema image push tools test test-interop test-reloader test-crcache test-gang test-node compat vet lint demo demo-up bench soak

TOOLS := $(addprefix bin/,etcd kube-apiserver kube-controller-manager kube-scheduler kubectl trainer-controller-manager jobset kueue)
WITH_CRCACHE := bin/trainer-controller-manager-crcache bin/jobset-crcache

GOLANGCI_LINT ?= $(or $(shell command -v golangci-lint),go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2)
# The linter's cache holds absolute paths, and ignores nolint comments in a checkout that has since been removed.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/bin/lint-cache

# Go's test cache cannot see the programs that the tests run. The timeout leaves room to build one of them.
# Vet is left to `make vet`: here it would analyse every dependency once more.
GO_TEST := go test -count=1 -timeout=30m -vet=off

# kustomize imports package plugin unless told not to, and then the linker keeps every method of every type.
BUILD_TAGS := kustomize_disable_go_plugin_support

# The image's bytes depend on the compiler, so its version is pinned, here and in deploy/Dockerfile.
IMAGE_TOOLCHAIN := go1.26.8
ARCH := amd64,arm64
ARCHIVE := bin/watchwright-image.tar
export IMAGE
BUILD_IMAGE := GOTOOLCHAIN=$(IMAGE_TOOLCHAIN) go -C hack/image run . -image "$$IMAGE" -arch '$(ARCH)'

help: ## List the targets. ARGS adds flags to those that run something
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile

build: ## Build bin/watchwright
	go build -tags $(BUILD_TAGS) -o bin/watchwright ./cmd/watchwright

install: ## Install watchwright where go install does
	go install -tags $(BUILD_TAGS) ./cmd/watchwright

pin: ## Copy the packages that crcache uses into its module
	hack/pin.sh
	go -C crcache build ./...

schema: ## Write watchconfig/schema.json and the WatchSpec CRD from the Go types
	schema=$$(go run ./cmd/watchwright schema) && printf '%s\n' "$$schema" >watchconfig/schema.json
	crd=$$(go run ./cmd/watchwright schema --crd) && printf '%s\n' "$$crd" | tee deploy/crds/watchspecs.yaml >deploy/chart/files/watchspecs.yaml

image: ## Write the container image to bin/watchwright-image.tar, with no container engine
	$(BUILD_IMAGE) -archive '$(abspath $(ARCHIVE))' $(ARGS)

push: ## Build the image and push it as IMAGE=REGISTRY/REPOSITORY:TAG
	$(BUILD_IMAGE) -push $(ARGS)

tools: $(TOOLS) ## Build the pinned control plane, Trainer, JobSet and Kueue into bin/ (about 20 minutes, once)

test: ## Run the tests, with the race detector and a real API server
	$(GO_TEST) -race $(ARGS) ./...
	cd test/crcache && $(GO_TEST) -race $(ARGS) ./behaviour github.com/watchwright/watchwright/crcache/...
	cd hack/image && $(GO_TEST) $(ARGS) .

# Where a package also has tests that need no other program, those that do are named TestWithPROGRAM.
test-interop: bin/etcd bin/trainer-controller-manager bin/jobset bin/kueue ## Run the tests with Trainer, JobSet, Kueue, MPI, Helm, Prometheus and Chromium
	$(GO_TEST) -tags interop $(ARGS) ./test/interop/... ./deploy/monitoring
	$(GO_TEST) -tags interop -run ^TestWith $(ARGS) ./deploy ./engine/internal/observe ./handlers/hook

test-reloader: bin/reloader ## Compare the restart handler with Reloader, which takes minutes to build
	$(GO_TEST) -tags interop $(ARGS) ./test/reloader

# INTEROP chooses among the tests that run Trainer or JobSet.
INTEROP := .
test-crcache: bin/etcd $(WITH_CRCACHE) ## Run controller-runtime's suite on crcache, and Trainer and JobSet built with it
	cd test/crcache && $(GO_TEST) $(ARGS) .
	TEST_CRCACHE=1 $(GO_TEST) -tags interop -run '$(INTEROP)' $(ARGS) ./test/interop/dropin ./test/interop/differential

compat: ## Check the Go API, the flags and upgrades against the released commits (needs the git history)
	$(GO_TEST) -tags compat $(ARGS) ./test/compat
	$(GO_TEST) -tags compat -run ^TestUpgrade $(ARGS) ./test/compat -release bc9a6fd

test-gang: ## Gang-schedule TrainJobs with the real kube-scheduler. Needs Kubernetes 1.37, as from make tools
	$(GO_TEST) -tags gang $(ARGS) ./test/gang

test-node: ## Run the image in Pods, on a kubelet in a virtual machine. Needs root
	$(GO_TEST) -timeout=2h -tags node -v ./test/node $(ARGS)

# In one workspace, the dependencies that these modules share are analysed once.
MODULES := . crcache examples/operator test/bench/peers test/crcache
IN_WORKSPACE := GOWORK='$(CURDIR)/bin/all.work'

bin/all.work: $(MODULES:=/go.mod)
	mkdir -p bin && rm -f $@ && $(IN_WORKSPACE) go work init $(MODULES)

vet: bin/all.work ## Run go vet
	$(IN_WORKSPACE) go vet -tags compat,gang,interop,memory,node work

lint: bin/all.work ## Run golangci-lint
	$(IN_WORKSPACE) $(GOLANGCI_LINT) run $(ARGS) $(MODULES:%=./%/...)
	cd hack/image && $(GOLANGCI_LINT) run $(ARGS)

demo: ## Run an MPI TrainJob and a recipe on a throwaway control plane
	go run ./test/demo $(ARGS)

demo-up: ## The same, then stay up and print a kubeconfig
	go run ./test/demo -stay $(ARGS)

bench: bin/etcd bin/kube-apiserver bin/trainer-controller-manager bin/jobset $(WITH_CRCACHE) bin/reloader ## Measure memory and time beside Trainer and other caches
	go run ./test/bench $(ARGS)

soak: ## Run 1,000 TrainJobs under kills, restarts and faults
	go run ./test/soak $(ARGS)

include test/tools/tools.mk
