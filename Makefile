CARGO ?= cargo
SEEDS ?= 100
TARGET := $(or $(CARGO_TARGET_DIR),target)
BIN := $(TARGET)/debug
# Tests of data that is not ours to ship are marked as ignored. These words in their names pick those whose data is given.
WITH_DATA := $(strip $(if $(PVE_API_SCHEMAS),published_schema) $(if $(CAPMOX_CRDS),capmox_crds))
# The commit of the last release, and the folder that holds its manager and its files for clusterctl.
LAST_RELEASE_COMMIT := 36e9f45
CAPVE_LAST_RELEASE ?= $(TARGET)/releases/$(LAST_RELEASE_COMMIT)

.PHONY: help build lint deny test demo up down e2e-guest e2e-nodes e2e-upgrade chaos bench generate release

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-17s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Cargo picks features by what is built. Building it all gives the features that `cargo test` uses,
# so dependencies compile once for every command below.
build: ## Build the programs and the tests
	$(CARGO) build --workspace --all-targets

lint: build ## Check formatting, lints and that generated files are fresh
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	$(BIN)/xtask generate --check

deny: ## Check the dependencies' licences, and that there is one crypto stack; needs cargo-deny
	$(CARGO) deny check licenses bans sources

# Scenarios mostly wait, and limit their own number, so they want more threads than there are cores.
test: build ## Install the test bed's programs and run every test
	$(BIN)/bed tools
	$(CARGO) test --workspace --no-fail-fast -- --test-threads=32
	$(if $(WITH_DATA),$(CARGO) test --workspace --tests --no-fail-fast -- --ignored $(WITH_DATA))

demo: build ## Create, scale and delete a cluster on the simulator
	$(BIN)/bed demo

up: build ## Start a test bed that stays up; then source .testbed/env
	$(BIN)/bed up

# Only builds if it must, so that a bed can be stopped while the code does not compile.
down: ## Stop that test bed
	@test -x $(BIN)/bed || $(MAKE) build
	$(BIN)/bed down

.PHONY: e2e-proxmox e2e-proxmox-clean
e2e-proxmox: build ## Make, change and delete a cluster on the Proxmox at CAPVE_E2E_URL
	$(BIN)/e2e-proxmox run

e2e-proxmox-clean: build ## Remove what such a run has left, if it was killed
	$(BIN)/e2e-proxmox clean

e2e-guest: build ## Boot a real Debian guest in QEMU on the manager's seed, and check it
	$(BIN)/guest run

e2e-nodes: build ## Turn the manager's seeds into real Kubernetes nodes; needs root, takes FLAVORS
	$(BIN)/xtask release --output $(TARGET)/e2e-nodes $(if $(CAPVE_MANAGER),--manager "$(CAPVE_MANAGER)")
	$(BIN)/nodes run --release $(TARGET)/e2e-nodes

e2e-upgrade: $(CAPVE_LAST_RELEASE)/manager build ## Make clusters with the last release, upgrade, and check that no VM changes
	CAPVE_LAST_RELEASE="$(abspath $(CAPVE_LAST_RELEASE))" $(CARGO) test --workspace --test last_release -- --include-ignored --nocapture

# The old code shares this build directory, and so its compiled dependencies, but its programs go elsewhere.
# Only the version keeps Cargo from mistaking its crates for today's. `--examples` turns on the features that `build` uses.
# The manager is moved last, so that an interrupted build does not count as done.
$(TARGET)/releases/$(LAST_RELEASE_COMMIT)/manager:
	@git cat-file -e '$(LAST_RELEASE_COMMIT)^{commit}' 2>/dev/null || \
	  { echo "The last release, commit $(LAST_RELEASE_COMMIT), is not in this clone: run git fetch --unshallow, or clone the whole history." >&2; exit 1; }
	@[ "$$(git show $(LAST_RELEASE_COMMIT):Cargo.toml | grep '^version')" != "$$(grep '^version' Cargo.toml)" ] || \
	  { echo "Cargo.toml still has the version of the last release: raise it." >&2; exit 1; }
	rm -rf $(@D)/source && mkdir -p $(@D)/source
	git archive $(LAST_RELEASE_COMMIT) | tar -xm -C $(@D)/source
	CARGO_BUILD_BUILD_DIR="$(abspath $(TARGET))" $(CARGO) build --locked --manifest-path $(@D)/source/Cargo.toml \
	  --target-dir $(@D)/source/target --workspace --bin manager --bin xtask --examples
	$(@D)/source/target/debug/xtask release --no-image --image capve.invalid/last-release --output $(@D)
	cp $(@D)/source/target/debug/manager $@.part && mv $@.part $@
	rm -rf $(@D)/source

chaos: ## Run SEEDS seeded fault runs
	$(CARGO) run --release --package capve-chaos -- --seeds $(SEEDS)

# The two are built together, so that the manager is the one that the benchmark finds beside itself.
bench: ## Measure against the floor; takes RUNS, such as "100 5000", and PEER, a manager's binary
	$(CARGO) build --release --package capve-manager --package capve-bench
	$(TARGET)/release/bench $(RUNS) $(if $(PEER),--peer "$(PEER)")

generate: ## Write the CRDs and the field reference in api/ from the Rust types
	$(CARGO) xtask generate

release: ## Write the clusterctl release, the image and the programs to dist/; takes REGISTRY or IMAGE
	$(CARGO) xtask release
