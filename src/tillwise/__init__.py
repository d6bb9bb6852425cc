"""Retail models, trained, compared and registered on Airflow, Optuna and MLflow."""
