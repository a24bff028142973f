# PG_BIN, if set, is the directory of the PostgreSQL programs that the tests, the demo
# and the benchmarks start.

GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
VERSION ?= $(shell git describe --tags --always 2>/dev/null || echo dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
# The last release. Programs written against it, and its workers, must keep working.
RELEASED := 692725a33009b5e0e4331e2915a9a5d2bc8f8a2f
REV ?= $(RELEASED)

# scripts/servers.sh unpacks into .cache/servers when it may not install.
export PATH := $(PATH):/usr/sbin:$(CURDIR)/.cache/servers/bin
export KAFKA_LIBS ?= $(CURDIR)/.cache/kafka

.PHONY: help demo demo-ui demo-shards test test-quick test-costs test-scale test-kafka test-faults test-model test-orms test-languages test-upgrade fuzz schema bench bench-quick bench-scale lint compat dist servers postgres kafka

help: ## List the tasks
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-13s %s\n", $$1, $$2 }' Makefile

demo: $(if $(DATABASE_URL),,postgres) ## Run the example shop, and check what it delivers
	@go run ./examples/shop

demo-ui: $(if $(DATABASE_URL),,postgres) ## Keep the shop running, with the dashboard
	@go build -o .cache/bin/shop ./examples/shop
	@exec .cache/bin/shop -ui

demo-shards: postgres kafka ## Move money between two shards through Kafka, under faults. It needs Java 17 or later
	@go build -o .cache/bin/ ./cmd/outbox ./examples/shards
	@exec .cache/bin/shards -outbox .cache/bin/outbox

# The longest package comes first, so that it does not end alone. EXCEPT is a regular expression for
# packages of the second module to leave out.
EXCEPT ?= ^$$
test: servers ## Run the tests of both modules, on servers that they start
	go test -race -count=1 -timeout 20m $(ARGS) ./subscriber ./...
	go test -C test -race -count=1 -timeout 20m $(ARGS) $$(go list -C test ./... | grep -Ev '$(EXCEPT)')

PKG ?= ./subscriber ./publisher ./inboxmw ./internal/wire ./internal/worker/... .
test-quick: ## Run the quick tests of a message's path, in under a minute. PKG names other packages
	@scripts/servers.sh postgres redis
	go test -short -parallel 8 $(ARGS) $(PKG)

# The tests of a worker's costs shrink under the race detector.
test-costs: test-scale ## Count what work costs at full size, without -race
	go test -count=1 -timeout 20m $(ARGS) ./subscriber

test-scale: postgres
	go test -C test -tags scale -count=1 -timeout 20m $(ARGS) ./scale

test-kafka: postgres kafka ## Run the Kafka tests on three real brokers. It needs Java 17 or later
	go test -C test -tags kafka -race -count=1 -timeout 20m $(ARGS) ./kafka

test-faults: postgres ## Run the fault suite
	go test -C test -tags faults -count=1 -timeout 0 -v ./faults -released $(RELEASED) $(ARGS)

test-model: postgres ## Drive the SQL through random interleavings, beside a reference model
	go test -C test -tags model -count=1 -timeout 20m ./model $(ARGS)

test-orms: postgres ## Test the recipes for GORM, Bun, sqlx, ent and sqlc
	go test -C examples/orms -race -count=1 $(ARGS) ./...

test-languages: postgres ## Run the examples in Python and Node, which it needs
	@scripts/languages.sh

TIME ?= 5m
fuzz: ## Fuzz each parser for TIME
	@scripts/fuzz.sh $(TIME)

test-upgrade: postgres ## Upgrade the last release while it runs. It needs the git history
	go test -C test -tags upgrade -count=1 -timeout 0 -v ./upgrade -released $(RELEASED) $(ARGS)

schema: postgres ## Generate the last migration's function changes from schema/current
	go test -count=1 ./schema -run TestMigrationsGiveTheCurrentSchema -update
	go test -count=1 ./schema -run TestMigrationsGiveTheCurrentSchema

bench: kafka .cache/debezium/installed ## Measure beside River, watermill-sql and Debezium. It needs Java 17 or later
	@scripts/servers.sh postgres redis
	cd benchmarks && DEBEZIUM_LIBS="$(CURDIR)/.cache/debezium" go run . -released $(RELEASED) $(ARGS)
	$(if $(ARGS),,@$(MAKE) --no-print-directory bench-scale)

bench-quick: ## The same, smaller and once
	@$(MAKE) --no-print-directory bench ARGS="-quick $(ARGS)"

bench-scale: postgres ## Time the shapes in which work could hold up other work
	go test -C test -tags scale -run '^$$' -bench . -benchtime 1x -timeout 0 $(ARGS) ./scale

lint: .cache/bin/golangci-lint ## Vet and lint all code, tests too
	go vet ./...
	.cache/bin/golangci-lint run ./...
	cd test && go vet -tags faults,kafka,languages,model,scale,upgrade ./... && ../.cache/bin/golangci-lint run --build-tags faults,kafka,languages,model,scale,upgrade ./...
	cd benchmarks && go vet ./... && ../.cache/bin/golangci-lint run ./...
	cd examples/orms && go vet ./... && ../../.cache/bin/golangci-lint run ./...

.cache/bin/golangci-lint: Makefile
	GOBIN="$(CURDIR)/.cache/bin" go install $(GOLANGCI_LINT)
	@touch $@

compat: ## Fail if the Go API breaks programs written against git revision REV
	@scripts/compat.sh "$(REV)"

dist: ## Pack the committed source, and the command for each of PLATFORMS, into dist/
	@scripts/dist.sh "$(VERSION)" $(PLATFORMS)

servers: ## Install the servers that the tests start, if they are missing
	@scripts/servers.sh postgres redis pgbouncer chromium openssl

postgres:
	@scripts/servers.sh postgres

kafka: .cache/kafka/installed

.cache/kafka/installed: test/kafka/pom.xml
	@scripts/servers.sh maven
	@rm -rf .cache/kafka
	mvn --quiet --batch-mode --strict-checksums --file $< dependency:copy-dependencies -DoutputDirectory="$(CURDIR)/.cache/kafka"
	@touch $@

.cache/debezium/installed: benchmarks/pom.xml
	@scripts/servers.sh maven
	@rm -rf .cache/debezium
	mvn --quiet --batch-mode --strict-checksums --file $< dependency:copy-dependencies -DoutputDirectory="$(CURDIR)/.cache/debezium"
	@touch $@
