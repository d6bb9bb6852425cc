# README.md in this folder lists the tables and settings. Relative paths start here.
kind: slate_policy

# With no inputs, the model trains on the sample shop.
# inputs:
#   catalog: catalog.csv
#   events: events.parquet
# columns:
#   catalog: {topic: category}
# settings:
#   variant: paper
#   promotion: approve
# trials: 10
# schedule: "0 3 * * 1"

# score:
#   inputs:
#     sessions: sessions.csv
#     candidates: candidates.csv
#   out: scores.parquet
#   schedule: "@daily"
