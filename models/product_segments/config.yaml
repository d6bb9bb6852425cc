# README.md in this folder lists the tables and settings. Relative paths start here.
kind: product_segments

# With no inputs, the model trains on the sample shop.
# inputs:
#   products: product_metrics.csv
# columns:
#   products: {product_id: SKU}
# settings:
#   k: 4
#   promotion: approve
# trials: 10
# schedule: "0 3 * * 1"

# score:
#   inputs:
#     products: product_metrics.csv
#   out: scores.parquet
#   schedule: "@daily"
