# Each target installs what it needs into .tools, without root.
TOOLS := $(or $(BRUPOP_TOOLS),.tools)/bin
BIN := $(or $(CARGO_TARGET_DIR),target)/debug
# Each scenario has a control plane of its own, and mostly waits.
JOBS ?= $(shell echo $$(( $$(nproc) * 2 > 8 ? 8 : $$(nproc) * 2 )))

.PHONY: demo sandbox test chaos lint generate build tools

demo: build ## Show a rollout on six simulated nodes
	@$(BIN)/brupop-sandbox demo

sandbox: build ## The same cluster, left running
	@$(BIN)/brupop-sandbox up

test: build ## Unit tests and sandbox scenarios; ONLY=name picks some
	cargo test --locked --workspace --all-targets --no-fail-fast -- --test-threads=$(JOBS) $(ONLY)
	scripts/test-alerts

chaos: build ## Seeded rollouts among crashes, and on 100 nodes among the mess of an ordinary day
	$(BIN)/brupop-sandbox chaos $(or $(SEEDS),20)
	$(BIN)/brupop-sandbox ordinary-day $(or $(DAYS),10)

lint: tools ## Formatting, clippy, the charts and the scripts
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(TOOLS)/helm lint --strict deploy/charts/*
	$(TOOLS)/shellcheck .ci/run scripts/*

generate: build ## The CRDs, the plain manifest and the policy reference
	$(BIN)/brupop-deploy

# Always the same selection of packages, or cargo would build the dependencies once for each set of features.
build: tools
	cargo build --locked --workspace --all-targets

tools:
	@scripts/install-tools
