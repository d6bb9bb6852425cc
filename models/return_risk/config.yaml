# README.md in this folder lists the tables and settings. Relative paths start here.
kind: return_risk

# With no inputs, the model trains on the sample shop.
# inputs:
#   orders: orders.csv
#   customers: customers.csv
#   products: products.csv
# columns:
#   orders: {customer_id: CustomerID}
# settings:
#   top_n: 15
#   promotion: approve
# trials: 10
# schedule: "0 3 * * 1"

# score:
#   inputs:
#     orders: open_orders.csv
#   out: scores.parquet
#   schedule: "@daily"
