# README.md in this folder lists the tables and settings. Relative paths start here.
kind: store_forecast

# With no inputs, the model trains on the sample shop.
# inputs:
#   sales: sales.parquet
#   stores: stores.csv
# columns:
#   sales: {units: quantity}
# settings:
#   horizon: 4
#   promotion: approve
# trials: 10
# schedule: "0 3 * * 1"

# score:
#   inputs:
#     sales: sales.parquet
#   out: scores.parquet
#   schedule: "@daily"
