kind: slate_policy
