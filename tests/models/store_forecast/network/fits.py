from tillwise.models.contract import Callbacks
from tillwise.models.store_forecast.members.gcn_lstm import GraphLstm
from tillwise.models.store_forecast.members.member import Fitting
from tillwise.models.store_forecast.settings import ForecastSettings


def fit(panel, encoding, stop=None, kind=GraphLstm, callbacks=None, earlier=None, **settings):
    fitting = Fitting(ForecastSettings(**{"device": "cpu"} | settings), callbacks or Callbacks(), earlier)
    return kind.fit(panel, encoding, stop or panel.length, fitting)


def forecast(panel, encoding, **options):
    return fit(panel, encoding, **options).forecast(panel, encoding, panel.length - 1)
