from pathlib import Path

import pytest
import yaml

from tillwise.data.read import read_frame
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Context
from tillwise.models.entity_tagger.recipe import RECIPE
from tillwise.models.entity_tagger.settings import TaggerSettings
from tillwise.models.entity_tagger.spec import SPEC


@pytest.fixture(scope="session")
def quick():
    return TaggerSettings(**yaml.safe_load(Path(__file__).with_name("quick.yaml").read_text()))


@pytest.fixture(scope="session")
def queries():
    sample = RECIPE.sample(Shop(scale=0.4))
    return {table.name: read_frame(sample[table.name], table.name, table).frame for table in SPEC.tables}


@pytest.fixture(scope="session")
def query_features(queries, quick):
    return RECIPE.features(queries, quick)


@pytest.fixture(scope="session")
def tagger(query_features, quick):
    return RECIPE.fit(query_features, quick, Context())
