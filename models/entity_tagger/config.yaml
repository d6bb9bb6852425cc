# README.md in this folder lists the tables and settings. Relative paths start here.
kind: entity_tagger

# With no inputs, the model trains on the sample shop.
# inputs:
#   train: train.conll
#   dev: dev.conll
#   test: test.conll
#   lexicon: words.txt
# settings:
#   seed: 1
#   promotion: approve
# trials: 10
# schedule: "0 3 * * 1"

# score:
#   inputs:
#     texts: titles.csv
#   out: scores.parquet
#   schedule: "@daily"
