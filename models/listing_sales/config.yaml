# README.md in this folder lists the tables and settings. Relative paths start here.
kind: listing_sales

# With no inputs, the model trains on the sample shop.
# inputs:
#   listings: listings.csv
# columns:
#   listings: {sales: units_sold}
# settings:
#   max_rows: 5000
#   promotion: approve
# trials: 10
# schedule: "0 3 * * 1"

# score:
#   inputs:
#     listings: new_listings.csv
#   out: scores.parquet
#   schedule: "@daily"
