from tests.pipeline.conftest import empty_registry, migrate_once

__all__ = ["empty_registry", "migrate_once"]
