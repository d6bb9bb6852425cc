# The team's stack: see docs/team.md.
COMPOSE := docker compose --file docker/compose.yaml

.PHONY: team-build team-up team-down test-team test-image team-programs

team-build:
	docker/make-secrets
	$(COMPOSE) build

team-up: team-build
	$(COMPOSE) up --detach --wait
	@echo "Log in to Airflow and MLflow as admin, with TILLWISE_ADMIN_PASSWORD from docker/.env."

team-down:
	$(COMPOSE) down

test-team: .venv/installed-team team-programs
	$(BIN)/pytest tests/team -m team --numprocesses 2 --dist loadfile

.venv/installed-team: .venv/installed-dev
	$(INSTALL) --editable '.[team]'
	touch $@

# Each of these is installed only if its program is missing.
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes
absent = $(if $(shell command -v $(1)),,$(2))
DEBIAN = $(strip $(call absent,pg_dump,postgresql) $(call absent,redis-server,redis-server) \
	$(call absent,java,default-jre-headless) $(call absent,curl,curl) $(call absent,wget,wget))
CONDA = $(strip $(if $(wildcard build/tools/bin/weed),,seaweedfs=4.18) \
	$(if $(wildcard build/tools/bin/docker-compose),,docker-compose))

# Without a Docker engine this needs root, and micromamba.
test-image: IMAGE_TOOLS = $(strip $(call absent,buildah,buildah) $(call absent,debootstrap,debootstrap))
test-image: ENGINE = $(shell docker info >/dev/null 2>&1 && echo docker)
test-image:
	$(if $(ENGINE),,$(if $(IMAGE_TOOLS),$(APT) update && $(APT) install --no-install-recommends $(IMAGE_TOOLS)))
	docker/test-image

team-programs:
	$(if $(DEBIAN),$(APT) update && $(APT) install --no-install-recommends $(DEBIAN))
	$(if $(CONDA),micromamba $(if $(wildcard build/tools/conda-meta),install,create) \
		--quiet --yes --prefix $(CURDIR)/build/tools --channel conda-forge $(CONDA))
