# Each target installs what it needs into .tools, without root.
TOOLS := $(or $(BRUPOP_TOOLS),.tools)/bin
BIN := $(or $(CARGO_TARGET_DIR),target)/debug
# Each scenario has a control plane of its own, and mostly waits.
JOBS ?= $(shell echo $$(( $$(nproc) * 2 > 8 ? 8 : $$(nproc) * 2 )))
PROGRAMS := brupop-agent brupop-controller brupop-apiserver
IMAGE ?= bottlerocket-update-operator:$(shell scripts/version)

.PHONY: demo sandbox test simulate chaos integ bench lint generate image test-image dist image-programs build tools

demo: build ## Show a rollout on six simulated nodes
	@$(BIN)/brupop-sandbox demo

sandbox: build ## The same cluster, left running
	@$(BIN)/brupop-sandbox up

# Several control planes share the cores, so one thread each costs them less than many do.
test: build $(TOOLS)/alertmanager ## Unit tests, the simulations and the sandbox scenarios; ONLY=name picks some
	scripts/build-released
	GOMAXPROCS=1 cargo test --locked --workspace --all-targets --no-fail-fast -- --test-threads=$(JOBS) $(ONLY)
	scripts/test-alerts

simulate: ## The whole-fleet simulation in a release build; SEEDS=n runs so many, SEED=n tells the story of one
	"$$(scripts/build-static brupop-fleet)/brupop-fleet" $(if $(SEED),--replay $(SEED),--seeds $(or $(SEEDS),100000))

chaos: build ## Seeded rollouts among crashes, and on 100 nodes among the mess of an ordinary day
	$(BIN)/brupop-sandbox chaos $(or $(SEEDS),20)
	$(BIN)/brupop-sandbox ordinary-day $(or $(DAYS),10)

integ: build image test-image ## The image and the charts in a kind cluster; ONLY=name picks some
	$(BIN)/brupop-sandbox kind --image $(IMAGE) $(ONLY)

bench: tools $(if $(BRUPOP_ETCD),,$(TOOLS)/etcd-3.5) ## Measure the programs as they ship; ONLY=name picks some
	folder=$$(scripts/build-static $(PROGRAMS) kubectl-brs brupop-sandbox) && \
	BRUPOP_ETCD=$${BRUPOP_ETCD:-$$(realpath -qe $(TOOLS)/etcd-3.5)} "$$folder/brupop-sandbox" bench $(ONLY)

lint: tools ## Formatting, clippy, the charts, the scripts and the workflows
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(TOOLS)/helm lint --strict deploy/charts/*
	$(TOOLS)/shellcheck .ci/run scripts/*
	$(TOOLS)/actionlint -shellcheck $(TOOLS)/shellcheck .github/workflows/*
	scripts/version

generate: build ## The CRDs, the plain manifest and the policy reference
	$(BIN)/brupop-deploy

image: ## The operator's image; IMAGE=name tags it, TARGET=triple picks the architecture
	scripts/build-image deploy/Dockerfile $(IMAGE) $(PROGRAMS)

test-image: ## The simulator's image, for make integ
	scripts/build-image integ/Dockerfile brupop-simulator:dev brupop-simulator

dist: ## The charts, the plain manifest and the plugin, with checksums, in dist/
	scripts/build-dist

# When both images are wanted, one call of cargo links their programs in parallel.
ifneq ($(filter integ,$(MAKECMDGOALS))$(word 2,$(sort $(filter image test-image,$(MAKECMDGOALS)))),)
image test-image: image-programs
endif
image-programs:
	scripts/build-static $(PROGRAMS) brupop-simulator

# Always the same selection of packages, or cargo would build the dependencies once for each set of features.
build: tools
	cargo build --locked --workspace --all-targets

tools:
	@scripts/install-tools

# conda-forge's etcd is too old to carry a thousand nodes. Without this one, only the parts that have so many fail.
$(TOOLS)/etcd-3.5:
	-scripts/unpack-deb --suite=trixie $@ etcd etcd-server

# conda-forge has no Alertmanager. Without this one, only the scenarios that use it fail.
# Debian's build reads its templates from a fixed path, which only root can write. This copy gets a relative path of the
# same length instead.
$(TOOLS)/alertmanager:
	-scripts/unpack-deb $@.debian prometheus-alertmanager prometheus-alertmanager && \
	LC_ALL=C sed -i 's|/usr/share/prometheus/alertmanager|usr/share/prometheus//alertmanager|g' $@.debian && \
	mv $@.debian $@
