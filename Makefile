# Each target installs what it needs into .tools, without root.
TOOLS := $(or $(BRUPOP_TOOLS),.tools)/bin
BIN := $(or $(CARGO_TARGET_DIR),target)/debug
# Each scenario has a control plane of its own, and mostly waits.
JOBS ?= $(shell echo $$(( $$(nproc) * 2 > 8 ? 8 : $$(nproc) * 2 )))
PROGRAMS := brupop-agent brupop-linux-agent brupop-controller brupop-apiserver
IMAGE ?= bottlerocket-update-operator:$(shell scripts/version)

.PHONY: demo sandbox test simulate chaos integ bench lint licences generate image test-image test-install build tools
.PHONY: check-tag programs dist login publish tag-image verify announce rehearse integ-programs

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

integ: build programs test-image ## Rehearse a release, and install it in a kind cluster; ONLY=name picks some stories
	scripts/rehearse-release $(BIN)/brupop-sandbox kind $(ONLY)

bench: tools $(if $(BRUPOP_ETCD),,$(TOOLS)/etcd-3.5) ## Measure the programs as they ship; ONLY=name picks some, RUNS=n gives medians
	folder=$$(scripts/build-static $(PROGRAMS) kubectl-brs brupop-sandbox) && \
	BRUPOP_ETCD=$${BRUPOP_ETCD:-$$(realpath -qe $(TOOLS)/etcd-3.5)} "$$folder/brupop-sandbox" bench --runs $(or $(RUNS),1) $(ONLY)

lint: tools licences ## Formatting, clippy, the dependencies, the charts, the scripts and the workflows
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(TOOLS)/helm lint --strict deploy/charts/*
	$(TOOLS)/shellcheck .ci/run scripts/*
	$(TOOLS)/actionlint -shellcheck $(TOOLS)/shellcheck .github/workflows/*
	scripts/version

licences: ## The dependencies' licences, duplicates and sources, by deny.toml
	@scripts/install-tools licences
	cargo fetch --locked
	$(TOOLS)/cargo-deny --frozen check --deny warnings licenses bans sources

generate: build ## The CRDs, the plain manifest and the policy reference
	$(BIN)/brupop-deploy

image: ## The operator's image; IMAGE=name tags it, TARGET=triple picks the architecture
	scripts/build-image deploy/Dockerfile $(IMAGE) $(PROGRAMS)

test-image: ## The simulator's image, for make integ
	scripts/build-image integ/Dockerfile brupop-simulator:dev brupop-simulator

test-install: ## Install the last commit's plugin with cargo install --git, and try it
	scripts/test-cargo-install

# The steps of a release, in their order. They run on several machines, so none depends on another.
# docs/releasing.md describes their variables.
check-tag: ## Fail unless TAG agrees with this commit, Cargo.toml and the changelog
	scripts/check-tag "$$TAG"

# The only target that also runs on macOS and Windows. There, make would take `bash` for that of WSL.
programs: ## What a release has for this platform, or for TARGET, in programs/
	sh scripts/build-programs

dist: ## The release's files in dist/, from programs/
	scripts/build-dist

login: ## Log in to REGISTRY. Helm, crane and cosign use Docker's credentials too
	printenv REGISTRY_PASSWORD | docker login --username "$$REGISTRY_USER" --password-stdin "$${REGISTRY%%/*}"

publish: ## Push the image and the charts to REGISTRY, and sign them and the files
	scripts/publish-release

tag-image: ## Give the image that publish has signed the tag of its version. After that, publish refuses to run again
	scripts/tag-image

verify: ## Check the signatures, the checksums and the contents of what is published
	scripts/verify-release

announce: ## Make the GitHub release of TAG, with the files in dist/
	scripts/announce-release "$$TAG"

rehearse: programs ## dist, publish and verify, with a registry on loopback and a throwaway key
	scripts/rehearse-release

# One call of cargo links all the programs of make integ in parallel.
ifneq ($(filter integ,$(MAKECMDGOALS)),)
programs test-image: integ-programs
endif
integ-programs:
	scripts/build-static $(PROGRAMS) kubectl-brs brupop-simulator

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
