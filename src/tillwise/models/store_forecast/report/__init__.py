"""The forecaster's report: what comes next, how orders would have fared, and the backtest."""
